"""A program that was written against a release keeps working."""

import json

import pytest
from interface import RECORD, options, signatures

RELEASED = json.loads(RECORD.read_text())


def accepts_every_old_call(old, new):
    """Old parameters keep their order, kind and default, and any new one is optional."""
    positional = [x for x in old if "positional" in x.split()[1]]
    added = [x.split() for x in new if x not in old]
    optional = all(len(x) > 2 or x[1].startswith("var_") for x in added)
    return set(old) <= set(new) and new[: len(positional)] == positional and optional


def test_every_released_signature_holds():
    found = signatures()
    broken = {
        name: (old, found.get(name))
        for name, old in RELEASED["signatures"].items()
        if name not in found or not accepts_every_old_call(old, found[name])
    }
    assert not broken


@pytest.mark.parametrize(
    ("new", "holds"),
    [
        (["x positional_or_keyword", "top keyword_only 10", "more keyword_only None"], True),
        (["x positional_or_keyword", "top keyword_only 10", "more keyword_only"], False),
        (["x positional_or_keyword", "top keyword_only 5"], False),
        (["y positional_or_keyword 1", "x positional_or_keyword", "top keyword_only 10"], False),
        (["x positional_or_keyword"], False),
    ],
)
def test_that_check_tells_an_addition_from_a_break(new, holds):
    assert accepts_every_old_call(["x positional_or_keyword", "top keyword_only 10"], new) == holds


def test_every_released_option_holds():
    found = options()
    for command, lines in RELEASED["options"].items():
        assert set(lines) <= set(found[command]), command
