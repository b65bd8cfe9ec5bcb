"""Every code that a plan can hold has a sentence, and is in the manual with its facts."""

from enum import StrEnum
from string import Formatter

import pytest

from logkeel.restore import missing_records, moment, schema_ids
from logkeel.restore.entries import entry, sentences
from logkeel.restore.groups import codes as groups_codes
from logkeel.restore.metadata import codes as metadata_codes
from logkeel.restore.redpanda import codes as redpanda_codes
from logkeel.restore.topics import codes as topic_codes
from tests.support.machine import ROOT

MANUAL = (ROOT / "docs/reference/plan-codes.md").read_text().splitlines()
RANGE = "`partition` `first_offset` `last_offset`"


@pytest.mark.parametrize(
    "module", [groups_codes, metadata_codes, missing_records, moment, redpanda_codes, schema_ids, topic_codes]
)
def test_every_code_is_worded_and_documented(module):
    kinds = [x for x in vars(module).values() if isinstance(x, type) and issubclass(x, StrEnum)]
    codes = [code for kind in kinds if kind.__module__ == module.__name__ for code in kind]
    assert codes and len(set(codes)) == len(codes)
    for code in codes:
        names = [code, *(name for _, name, _, _ in Formatter().parse(module.WORDING[code]) if name)]
        rows = (row.replace("A range", RANGE) for row in MANUAL if row.startswith("|"))
        assert any(all(f"`{name}`" in row for name in names) for row in rows), names


def test_a_long_run_of_one_code_is_counted_and_hides_no_other():
    entries = [*(entry("many", number=n) for n in range(50)), entry("one")]
    lines = sentences(entries, {"many": "{number}.", "one": "One."}, most=2)
    assert lines == ["0.", "1. There are 48 more like this.", "One."]
