"""A lake whose checks are in another schema than `checks`."""

from datetime import timedelta

import duckdb
import pytest

from dagster_lakechecks import ChecksFailed, ConfigError, Lake, cli, rules
from dagster_lakechecks.rulebook import records
from tests.support import latest_snapshot, outside, rows, table

NAME, QUOTED = 'Data "QA"', '"Data ""QA"""'


@pytest.fixture
def shared(lake):
    """The R package has made a check, which this client has not been told of."""
    lake.write("cars", table(id=[1, 200]))
    outside(
        lake,
        f"CREATE SCHEMA {QUOTED}; CREATE VIEW {QUOTED}.small AS FROM main.cars WHERE id > 100; "
        f"CREATE VIEW {QUOTED}.nested AS FROM small WHERE id > 1000",
    )
    return lake


@pytest.fixture
def told(lake_options):
    with Lake(**lake_options, checks_schema=NAME) as lake:
        yield lake


def names(lake, **options):
    return [check.name for check in lake.list_checks(**options)]


@pytest.mark.every_catalog
def test_a_client_that_is_told_nothing_follows_the_first_commit(shared, told, lake_options):
    with pytest.raises(ChecksFailed, match="small"):
        told.write("cars", table(id=[101]))
    assert names(shared) == []
    commit = told.write("cars", table(id=[1]), checks=[rules.unique("id")])
    assert rows(shared, commit.report["cars__id__unique"].query) == []
    assert names(shared) == ["cars__id__unique", "nested", "small"]
    with pytest.raises(ChecksFailed) as rejected:
        shared.write("cars", table(id=[1001, 1001]))
    assert len(rejected.value.report.failures) == 3

    for other in ("checks", "other"):
        with Lake(**lake_options, checks_schema=other) as wrong:
            for use in (lambda: wrong.write("cars", table(id=[101])), wrong.run_checks):
                with pytest.raises(ConfigError, match=f"keeps its checks in the schema {NAME!r}"):
                    use()
    with pytest.raises(ConfigError, match="reserved for checks"):
        shared.write((NAME.lower(), "t"), table(id=[1]))
    assert shared.write("checks.paid", table(id=[1])).changed

    with shared.gated_connection() as connection:
        connection.execute("DELETE FROM _lakechecks.rules")
    assert "small" in names(shared)


@pytest.mark.parametrize("backend", ["postgres"])
def test_the_name_is_remembered_under_table_locks(shared, lake_options):
    with Lake(**lake_options, checks_schema=NAME, locking="table") as told:
        told.write("cars", table(id=[1]))
    assert names(shared) == ["nested", "small"]


def test_naming_orphans_no_check_and_the_default_stores_nothing(told, lake_options):
    with Lake(**lake_options, checks_schema="CHECKS") as lake:
        lake.write("cars", table(id=[1]), checks=[rules.unique("id")])
        assert rows(lake, "SELECT kind FROM _lakechecks.rules") == [("unique",)]
        with pytest.raises(ConfigError, match="would not run, such as 'cars__id__unique'"):
            told.write("cars", table(id=[1, 1]))
        lake.drop_checks("cars__id__unique")
    told.add_checks("cars", rules.not_null("id"))
    assert (names(told, snapshot=1), names(told)) == (["cars__id__unique"], ["cars__id__not_null"])
    for wrong in ("Main", "qa", "Lake", "{SNAPSHOT_ID}", "a\0b"):
        with pytest.raises(ConfigError, match="checks_schema"):
            Lake(**lake_options, schema="QA", checks_schema=wrong)


def test_a_check_that_is_made_in_the_default_schema_later_is_not_passed_over(shared, told):
    told.write("cars", table(id=[1]))
    stray = "CREATE SCHEMA checks; CREATE VIEW checks.odd AS FROM main.cars WHERE id = 3"
    with pytest.raises(ConfigError, match="would not run"), shared.gated_connection() as connection:
        connection.execute(stray)
    outside(shared, stray)
    for use in (lambda: told.write("cars", table(id=[3])), shared.run_checks):
        with pytest.raises(ConfigError, match=r"such as 'odd'\. Drop them"):
            use()
    outside(shared, "DROP VIEW checks.odd")
    assert told.write("cars", table(id=[3])).changed
    assert shared.verify().problems == ()


def test_a_mistyped_name_shows_and_can_be_taken_back(shared, told, lake_options, caplog):
    with Lake(**lake_options, checks_schema="typo") as wrong:
        then = wrong.write("cars", table(id=[101]), checks=[rules.unique("id")]).snapshot_id
        assert "'typo'. Checks found there: 0." in caplog.text
    with pytest.raises(ConfigError, match="If it was a mistake") as error:
        told.run_checks()
    shared.drop_checks("cars__id__unique")
    with told.connection() as connection:
        connection.execute(str(error.value).partition("run: ")[2])
    told.write("cars", table(id=[1]))
    assert "Checks found there: 2." in caplog.text
    assert names(shared) == ["nested", "small"]
    assert names(told, snapshot=then) == ["cars__id__unique"]
    assert told.verify().problems == ()


def test_a_release_that_does_not_know_the_row_rejects_every_load(shared, told, monkeypatch):
    told.write("cars", table(id=[1]))
    monkeypatch.setattr(records, "SCHEMA_ROW", records.Record("unknown", "", records.Policy()))
    with pytest.raises(ChecksFailed, match="Upgrade dagster-lakechecks"):
        shared.write("other", table(id=[1]))


def test_the_past_seals_renames_and_the_command_follow(shared, told, lake_options):
    made = latest_snapshot(shared)
    before = shared.write("cars", table(id=[300]), mode="append").snapshot_id
    path = ["--path", str(lake_options["path"])]
    assert cli.main(["run", *path, "--checks-schema", NAME]) == 1
    assert told.upkeep(keep=timedelta(days=1)).files_compacted
    clean = told.write("cars", table(id=[1]), checks=[rules.unique("id")]).snapshot_id

    assert shared.run_checks(snapshot=before)["small"].n_fail == 2
    assert {finding.verdict for finding in shared.verify()} == {"verified", "ungated"}
    (entry,) = (entry for entry in shared.history("cars") if entry.snapshot_id == made)
    assert (entry.changed_checks, entry.changed_views) == (True, False)
    shared.write("cars", table(id=[101]), action="flag")
    assert cli.main(["run", *path]) == 1
    assert shared.restore("cars", "last_passed").report["small"].ok
    assert rows(shared, "FROM cars") == rows(shared, f"FROM cars AT (VERSION => {clean})")
    assert shared.suggest("cars") == []

    shared.seal("cars")
    for sql in (f"DROP VIEW {QUOTED}.small", "DELETE FROM _lakechecks.rules"):
        with pytest.raises(duckdb.TransactionException, match="cars is sealed"):
            outside(shared, sql)

    shared.drop_checks(["small", "nested"])
    shared.rename_column("cars", "id", "number")
    assert rows(shared, f"FROM {QUOTED}.cars__number__unique") == []
    assert names(shared) == ["cars__number__unique"]
