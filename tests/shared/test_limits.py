from pathlib import Path

import pytest

from dagster_lakechecks import ChecksFailed, InvalidData, InvalidRule, Lake, rules
from dagster_lakechecks.model import limits
from tests.support import latest_snapshot, outside, table


def test_a_rule_or_a_stamp_past_its_limit_is_refused(lake):
    lake.write("t", table(id=[1]))
    long = f"id::VARCHAR <> '{'x' * limits.MAX_RULE_CHARACTERS}'"
    deep = "abs(" * limits.MAX_RULE_DEPTH + "id" + ")" * limits.MAX_RULE_DEPTH + " > 0"
    for condition, limit in ((long, "limit is 1,000,000"), (deep, "200 levels")):
        with pytest.raises(InvalidRule, match=limit):
            lake.add_checks("t", rules.expression("huge", condition))
    with pytest.raises(InvalidData, match="limit is 4,000,000"):
        lake.write("t", table(id=[2]), metadata={"note": "x" * limits.MAX_STAMP_BYTES})
    assert latest_snapshot(lake) == 1


def test_views_nested_past_the_limit_still_gate_in_full(lake):
    lake.write("v0", table(id=[1]))
    depth = limits.MAX_VIEW_NESTING + 1
    views = "".join(f"CREATE VIEW v{n + 1} AS FROM main.v{n}; " for n in range(depth))
    check = f"CREATE SCHEMA checks; CREATE VIEW checks.deep AS FROM main.v{depth} WHERE id < 0"
    outside(lake, f"BEGIN; {views} {check}; COMMIT")
    with pytest.raises(ChecksFailed) as rejected:
        lake.write("v0", table(id=[-1]), mode="append")
    assert "nest more than 32" in rejected.value.report["deep"].why_full


def test_a_sample_is_cut_and_the_count_is_not(lake_options):
    wide = table(**{f"c{n}": ["x" * 300] * 120 for n in range(limits.MAX_SAMPLE_COLUMNS + 1)})
    with Lake(**lake_options, sample=1000) as lake, pytest.raises(ChecksFailed) as rejected:
        lake.write("t", wide, checks=[rules.expression("short", "length(c0) < 9")])
    result = rejected.value.report["short"]
    first = result.sample[0]
    assert (result.n_fail, len(result.sample), len(first), len(first["c0"])) == (120, 100, 100, 200)


def test_every_limit_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/guarantees.md").read_text()
    values = [value for name, value in vars(limits).items() if name.startswith("MAX_")]
    assert [value for value in values if f"| {value:,} " not in page] == []
