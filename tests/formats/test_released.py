import shutil
from pathlib import Path

import duckdb
import pytest

from dagster_lakechecks import ChecksFailed, Lake
from tests.formats.make import CHECKS, TRIP_CHECKS, import_rules, orders
from tests.support import outside, rows


@pytest.mark.parametrize("name", ["format-1", pytest.param("format-1b", marks=pytest.mark.e2e)])
def test_a_saved_lake_opens_whole(tmp_path, name):
    """The archive of format-1b also says what each commit redefined, and it has a seal."""
    shutil.unpack_archive(Path(__file__).with_name(f"{name}.zip"), tmp_path)
    with Lake(path=tmp_path) as lake:
        checks = {check.name: check for check in lake.list_checks()}
        assert [checks[rule.name_on(checks["theirs"].owner)].rule for rule in CHECKS] == CHECKS
        assert checks["theirs"].severity == "warn"
        assert lake.run_checks()["theirs"].n_fail == 1
        assert sum(entry.author == "Loader" for entry in lake.history("customers")) == 1
        assert lake.verify().problems == ()
        assert lake.results("orders").max("n_quarantined").fetchone() == (1,)
        archived = [(e.rows, e.changed_checks) for e in lake.history() if e.expired]
        assert archived == [(1, False)]

        assert not lake.write(
            "orders", orders([6, 7], [1, 1]), mode="append", load_id="tuesday"
        ).changed
        with pytest.raises(ChecksFailed, match="orders__id__unique"):
            lake.write(
                "orders", orders([1, 7], [1, 1]), mode="append", checks=CHECKS, origin="orders"
            )
        lake.retry_quarantined("orders", fix={"amount": "-amount"})
        assert rows(lake, "SELECT amount FROM orders WHERE id = 4") == [(1.0,)]
        if name != "format-1":
            assert lake.results("shops").project("check_name").fetchall() == [("any",)]
            with pytest.raises(duckdb.TransactionException, match="orders is sealed"):
                outside(lake, "DELETE FROM orders")


@pytest.mark.e2e
def test_a_saved_lake_keeps_its_rejections_waivers_and_superseded_rows(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1c.zip"), tmp_path)
    with Lake(path=tmp_path, keep_rejected=tmp_path / "rejected") as lake:
        assert all(rule in [c.rule for c in lake.list_checks("trips")] for rule in TRIP_CHECKS)
        assert lake.verify().problems == ()
        resend, busy, *_ = lake.history("trips")
        assert busy.waived == {"few": "a busy day"}
        assert resend.writes[0].partitions == ((5, "", "2024-01-03"),)
        waiting, resent = lake.rejections()
        assert (waiting.state, resent.state) == ("waiting", "resent")

        lake.resend(waiting.id, waive={"few": "again"})
        lake.retry_quarantined("trips", fix={"fare": "{amount: -fare.amount}"})
        sums = rows(lake, "SELECT sum(fare.amount) FROM trips GROUP BY day ORDER BY day")
        assert sums == [(1 + 4,), (4,), (6,)]


@pytest.mark.e2e
def test_an_import_replaces_the_rules_of_a_saved_one(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1d.zip"), tmp_path)

    def names():
        with Lake(path=tmp_path) as lake:
            return [check.name for check in lake.list_checks("shops")]

    assert names() == ["shops__id__not_null", "unique_shops_id"]
    import_rules(tmp_path, "not_null", "unique: true")
    assert names() == ["not_null_shops_id", "shops__id__unique"]


@pytest.mark.e2e
def test_a_saved_lake_remembers_the_schema_of_its_checks(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1e.zip"), tmp_path)
    with Lake(path=tmp_path) as lake:
        assert lake.run_checks()["theirs"].query == 'SELECT * FROM "quality"."theirs"'
        assert lake.verify().problems == ()
        with pytest.raises(ChecksFailed, match="orders__id__unique"):
            lake.write("orders", orders([1, 7], [1, 1]), mode="append")
