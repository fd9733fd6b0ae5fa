"""The layout of one consumer's part of the graph."""

from dataclasses import dataclass, field

from graphfeed.graph.model.schema import SchemaElement
from graphfeed.graph.model.schema_table import SchemaTable


@dataclass
class Layout:
    """What one consumer writes, as far as that is known before any record is seen."""

    group: str
    project: str
    fingerprint: str
    """A hash of the consumer's mappings. When it changes, a replay is due."""
    schemas: SchemaTable
    elements: list[SchemaElement] = field(default_factory=list)
    keys: dict[str, dict[str, str]] = field(default_factory=dict)
    """The type of each key property, by label."""

    restricted: set[str] = field(default_factory=set)
    """The labels that any mapping of the project puts under `access`."""
    protected: set[str] = field(default_factory=set)
    """Those of `restricted` whose readers this consumer writes."""
    access: dict[str, str] = field(default_factory=dict)
    """A hash of the `access` that this consumer maps, by label."""
    teams: str = ""
    """The scope of the teams that it reads and writes: the project's `teams` setting, or else its name."""

    text: dict[str, list[str]] = field(default_factory=dict)
    """The properties to index as text, by label."""
    vectors: dict[tuple[str, str], int] = field(default_factory=dict)
    """The dimensions of each vector index, by label and property."""
    chunks: dict[str, str] = field(default_factory=dict)
    """For each label that has `embed`: the label of its chunks."""
    timestamps: dict[str, str] = field(default_factory=dict)
    """The property that Curiosity's time filters use, by label."""

    groups: set[str] = field(default_factory=set)
    """The consumer groups of the whole project."""
    record_types: set[str] = field(default_factory=set)
    """The ids of the record types of the whole project."""
