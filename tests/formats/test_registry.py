"""What every entry in the list of formats must satisfy."""

from typing import get_args

import pytest

from graphfeed.config.producer import Producer
from graphfeed.formats import registry
from graphfeed.formats.base import Format
from tests.formats.reading import build


def test_the_config_accepts_exactly_the_registered_formats():
    names, _ = get_args(Producer.model_fields["format"].annotation)
    assert set(get_args(names)) == set(registry.FORMATS), "`Producer.format` and `FORMATS` must list the same names"


@pytest.mark.parametrize("name", registry.FORMATS)
def test_a_format_has_every_method_and_its_own_suffixes(name):
    reader = build(name)
    assert [method for method in vars(Format) if not method.startswith("_") and not hasattr(reader, method)] == []
    for suffix in registry.FORMATS[name].suffixes:
        assert registry.by_suffix(f"a{suffix}") == registry.by_suffix(f"A{suffix.upper()}.gz") == name
