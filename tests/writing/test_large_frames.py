"""A large frame is read where it lies, and gives what its copy would."""

import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, rules
from dagster_lakechecks.writing import staging
from tests.support import rows, table


@pytest.fixture(autouse=True)
def _any_frame_is_large(monkeypatch):
    monkeypatch.setattr(staging, "LARGE_FRAME", 1)
    monkeypatch.setattr(staging, "_copy", None)


def test_no_filter_is_left_to_arrow(lake):
    batch = table(f=[float("nan"), -0.0, 1.0], s=[{"a": 1}, None, {"a": None}], n=pa.nulls(3))
    checks = [
        rules.expression("small", "f < 5"),
        rules.expression("filled", "s.a IS NOT NULL"),
        rules.expression("raises", "f != 1 OR error('one')"),
    ]
    with pytest.raises(ChecksFailed) as rejected:
        lake.write("t", batch, checks=checks)
    assert {r.name: r.n_fail for r in rejected.value.report} == {
        "small": 1,
        "filled": 2,
        "raises": None,
    }
    lake.write("t", batch, checks=checks, action="flag")
    assert (
        str(rows(lake, "FROM t"))
        == "[(nan, {'a': 1}, None), (0.0, None, None), (1.0, {'a': None}, None)]"
    )
    lake.write("t", table(f=[2.0], n=["text"]), mode="append", action="flag")
