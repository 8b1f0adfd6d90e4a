"""`rules.python`."""

import threading

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from dagster_lakechecks import ChecksFailed, InvalidRule, Lake, rules
from dagster_lakechecks.rules.formats.mappings import from_mapping
from tests.support import rows, stamp, table


def by_arrow(batch):
    return batch.filter(pc.less(batch["x"], 0))


def by_pandas(batch: "pd.DataFrame"):
    """No number is
    negative."""
    return batch[batch.x < 0]


def by_polars(batch: pl.DataFrame):
    return batch.filter(pl.col("x") < 0)


def asserting(batch):
    assert len(batch) > 5, "too few: 7"


def judged(lake, function, **options):
    rule = rules.python("f", function, **options)
    return lake.write("t", table(x=[1, -2]), checks=[rule], action="flag").report["f"]


@pytest.mark.parametrize("function", [by_arrow, by_pandas, by_polars])
def test_the_failing_rows_reject_and_are_counted_shown_and_stamped(lake, function):
    checks = [rules.python("plausible", function)]
    with pytest.raises(ChecksFailed, match="1 failing row, for example x=-2"):
        lake.write("t", table(x=[1, -2]), checks=checks)
    assert lake.write("t", table(x=[1]), checks=checks).report.status == "passed"
    (stamped,) = stamp(lake)["lakechecks"]["checks"]
    assert (stamped["check"], stamped["n_fail"], stamped["n_checked"]) == ("plausible", 0, 1)
    assert [finding.verdict for finding in lake.verify()] == ["unverifiable"]
    assert (lake.list_checks(), lake.write("t", table(x=[-1])).report.status) == ([], "unvalidated")


def test_only_true_or_no_rows_pass(lake):
    for function, status, note in [
        (lambda batch: True, "passed", None),
        (lambda batch: (batch.to_pandas().x < 5).all(), "passed", None),
        (lambda batch: pc.all(pc.greater(batch["x"], 0)), "failed", "returned False"),
        (lambda batch: False, "failed", "returned False"),
        (asserting, "failed", "too few: 7"),
        (lambda batch: None, "errored", "returned None"),
        (lambda batch: 0, "errored", "returned a int"),
        (lambda batch: [], "errored", "returned a list"),
        (lambda batch: pa.scalar(None, pa.bool_()), "errored", "BooleanScalar"),
        (lambda batch: batch.to_pandas().x > 0, "errored", "Series"),
        (lambda batch: batch["y"], "errored", "KeyError"),
    ]:
        result = judged(lake, function)
        assert (result.status, note in result.note if note else not result.note) == (status, True)
    assert judged(lake, by_pandas).label == "No number is negative."
    assert judged(lake, by_arrow, warn_above=1).status == "passed"
    assert "7" not in judged(lake, asserting, sample=0).note
    warning = rules.python("f", asserting, severity="warn")
    assert lake.write("t", table(x=[1]), checks=[warning]).report.status == "warned"


def test_it_gets_the_rows_as_they_would_land_once_and_before_the_lock(lake, lake_options):
    def spy(batch):
        other = threading.Thread(target=lambda: impatient.write("u", table(x=[1])))
        other.start()
        other.join()
        seen.append(batch.to_pydict())
        return True

    seen, checks = [], [rules.python("spy", spy)]
    lake.write("t", table(k=[1], x=[1]))
    with Lake(**lake_options, lock_timeout=5) as impatient:
        lake.write("t", table(X=[2.0]), mode="append", checks=checks)
    assert (repr(seen), rows(lake, "FROM u")) == ("[{'k': [None], 'x': [2]}]", [(1,)])

    seen, checks = [], [rules.python("spy", lambda batch: not seen.append(batch.to_pydict()))]
    lake.write("t", table(k=[1]), mode="merge", key="k", checks=checks)
    with lake.transaction() as tx:
        tx.write("t", table(k=[5], x=[5]), mode="append", checks=checks)
        tx.sql("UPDATE t SET x = -5 WHERE k = 5")
    assert seen[0] == {"k": [1], "x": [1]}
    assert seen[-1] == {"k": [5], "x": [-5]}


def test_returned_rows_can_be_quarantined_and_a_bare_false_rejects(lake):
    rule = rules.python("plausible", by_pandas, action="quarantine")
    commit = lake.write("t", table(x=[1, -2, None], s=["a", None, "c"]), checks=[rule])
    assert (commit.report["plausible"].n_quarantined, commit.writes[0].rows) == (1, 2)
    assert rows(lake, "SELECT x, _lakechecks_rules FROM _quarantine.main__t") == [
        (-2, ["plausible"])
    ]
    with pytest.raises(ChecksFailed, match="returned False"):
        lake.write(
            "u", table(x=[1]), checks=[rules.python("no", lambda _: False, action="quarantine")]
        )


def test_code_is_never_stored_and_takes_no_stored_rules_place(lake):
    lake.write("t", table(x=[1]), checks=[rules.not_null("x", name="taken")])
    for refused, why in [
        (lambda: lake.add_checks("t", rules.python("f", by_arrow)), "stores none"),
        (lambda: from_mapping({"rule": "python", "name": "f", "function": "os.abort"}), "no file"),
        (lambda: lake.write("t", table(x=[1]), checks=[rules.python("taken", by_arrow)]), "taken"),
        (lambda: rules.python("f", "by_arrow"), "takes a function"),
        (lambda: rules.python("f", lambda: True), "one argument"),
    ]:
        with pytest.raises(InvalidRule, match=why):
            refused()


def test_pandas_rows_with_nan_or_a_null_in_a_list_are_quarantined(lake):
    def missing(batch: pd.DataFrame):
        return batch[batch.fare.isna()]

    batch = table(fare=[1.0, 2.0, 3.0, float("nan"), None], stops=[[1]] * 3 + [[1, None], None])
    lake.write("t", batch, checks=[rules.python("missing", missing, action="quarantine")])
    assert rows(lake, "SELECT fare FROM t") == [(1.0,), (2.0,), (3.0,)]


def test_a_polars_function_on_months_is_errored(lake):
    batch = lake.sql("SELECT 1 AS x, INTERVAL 1 MONTH AS i")
    with pytest.raises(ChecksFailed, match=r"errored\. Polars has no type"):
        lake.write("t", batch, checks=[rules.python("p", by_polars)])
