"""The limits on input sizes. docs/limits.md explains them."""

MIB = 1024 * 1024

RECORD_BYTES = 8 * MIB
KEY_BYTES = 4000

RESPONSE_BYTES = 64 * MIB
DUMP_BYTES = 256 * 1024 * MIB
RESPONSE_CHUNKS_AHEAD = 32
REDIRECTS = 10
EMPTY_PAGES = 1000
CHILD_PAGES = 10_000

DEFINITION_DEPTH = 50
DEFINITION_VALUES = 100_000

PARSE_BYTES = 32 * MIB
YAML_BYTES = 4 * MIB
XML_PROLOG_BYTES = MIB
XML_KEPT_ELEMENTS = 1000
CSV_HEADER_ROWS = 100
DECIMAL_DIGITS = 1000
EXPANSION_RATIO = 1000
EXPANSION_FREE_BYTES = 64 * MIB
FILES = 200_000
SEARCH_WORDS = 100


def most_deletes(records: int) -> float:
    """How many records out of `records` may be deleted at once without --allow-deletes."""
    return max(10, records / 5)
