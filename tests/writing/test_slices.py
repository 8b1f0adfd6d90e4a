from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from dagster_lakechecks import Query, Window, rules
from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.catalog.database import Database
from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.model.errors import ConfigError, InvalidData
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.writing import partition_predicate
from tests.support import table
from tests.writing.helpers import changes, rows

NEW_YORK = ZoneInfo("America/New_York")


def day(n):
    return {"day": Window(date(2024, 1, n), date(2024, 1, n + 1))}


def on(n, **columns):
    return table(day=[date(2024, 1, n)], **columns)


def test_a_load_replaces_its_slice_and_may_add_a_column(lake, caplog):
    lake.write("t", on(1, v=[1]), partition=day(1), checks=[rules.not_null("v")])
    lake.write("t", on(2, v=[2]), partition=day(2))
    commit = lake.write("t", on(2, v=[3], extra=["x"]), partition=day(2))
    assert changes(commit) == ("added column extra VARCHAR",)
    assert rows(lake, "SELECT v, extra FROM t") == [(1, None), (3, "x")]

    lake.write("t", on(1, v=[4]), partition=day(1), mode="append")
    assert "clears" not in caplog.text
    commit = lake.write("t", Query("FROM t LIMIT 0"), partition=day(1))
    assert "clears the 2 rows that its partition held" in caplog.text
    assert commit.report.status == "passed"
    assert rows(lake, "SELECT v FROM t") == [(3,)]
    assert not lake.write("t", Query("FROM t LIMIT 0"), partition=[]).changed


def test_rows_outside_the_slice_and_mistyped_slices_leave_the_table_alone(lake):
    lake.write("t", on(1, v=[1]))
    stray = table(day=[date(2024, 1, 1), date(2024, 1, 3), None], v=[1, 2, 3])
    for options in ({}, {"mode": "append"}, {"mode": "merge", "key": "v"}):
        with pytest.raises(InvalidData, match=r"2 rows outside .* by 'day', such as 2024-01-03"):
            lake.write("t", stray, partition=day(1), **options)
    for partition, message in [
        ({"dya": "2024-01-01"}, "Did you mean 'day'"),
        ({"'day'": "day"}, "reads no column"),
        ({"v) OR (true": 1}, "neither a column"),
        ({"max(v)": 1}, "neither a column"),
        ({"v": "01"}, "Did you mean '1'"),
        ({"v": 1.5}, "not exactly"),
        ({"day": "2024-1-1"}, "Did you mean '2024-01-01'"),
        ({"v": day(1)["day"]}, "which is BIGINT"),
        ({"day": Window(date(2024, 1, 2), date(2024, 1, 1))}, "must end after"),
        ({"v": object()}, "not a partition value"),
        ({}, "is not valid for"),
        ("day", "Give a mapping"),
    ]:
        with pytest.raises(ConfigError, match=message):
            lake.write("t", Query("FROM t LIMIT 0"), partition=partition)
    assert rows(lake) == [(date(2024, 1, 1), 1)]


@pytest.fixture(scope="module")
def taken(tmp_path_factory):
    """The places of the values that a partition takes, on a host that is far from UTC."""
    path = tmp_path_factory.mktemp("lake")
    database = Database(LakeConfig(path=path, settings={"TimeZone": "Asia/Kolkata"}))

    def places(type_, values, partition):
        with database.session() as session:
            columns = [Column("v", type_), Column("n", "BIGINT")]
            predicate = partition_predicate(session, TableName("main", "t"), columns, partition)
        source = f"SELECT CAST(unnest($1) AS {type_}) AS v, unnest(range(len($1))) AS n"
        with database.cursor() as cursor:
            found = cursor.execute(f"SELECT {predicate} FROM ({source})", [values]).fetchall()
        assert (None,) not in found
        return [place for place, (inside,) in enumerate(found) if inside]

    yield places
    database.close()


def test_values_lists_and_expressions_take_exactly_their_rows(taken):
    numbers, days = ["1", "2", "3", None], ["2024-01-01", "2025-01-01", None]
    assert taken("INTEGER", numbers, {"v": "2"}) == [1]
    assert taken("INTEGER", numbers, {"v": [1, "3", None]}) == [0, 2, 3]
    assert taken("INTEGER", numbers, {"v": []}) == []
    assert taken("INTEGER", numbers, [{"V": "1", "n": 1}, {"V": "3", "n": 2}, {"n": 3}]) == [2, 3]
    assert taken("VARCHAR", ["1", "01", "it's"], {"v": ["01", "it's"]}) == [1, 2]
    assert taken("DATE", days, {"year(v) -- as text": "2025"}) == [1]
    assert taken("TIMESTAMP_NS", days, {"v": "2024-01-01"}) == [0]


def windows(start, step, count):
    bounds = [(start + step * n).astimezone(NEW_YORK) for n in range(count + 1)]
    return [Window(*pair) for pair in pairwise(bounds)]


@pytest.mark.parametrize("start", [datetime(2024, 3, 10, 4), datetime(2024, 11, 3, 3)])
def test_each_instant_is_in_one_hour_over_a_clock_change(taken, start):
    start = start.replace(tzinfo=UTC)
    halves = [(start + timedelta(minutes=30 * n)).astimezone(NEW_YORK) for n in range(10)]
    texts = [moment.isoformat() for moment in halves]
    for type_ in ("TIMESTAMPTZ", "VARCHAR"):
        for n, window in enumerate(windows(start, timedelta(hours=1), 5)):
            assert taken(type_, texts, {"v": window}) == [2 * n, 2 * n + 1]


def test_a_wall_clock_time_is_in_one_window_or_the_window_is_refused(taken):
    clock = [f"2024-11-03 0{n // 2}:{n % 2 * 3}0:00" for n in range(6)]
    midnight = datetime(2024, 11, 3, 4, tzinfo=UTC)
    for minutes, n_refused in ((60, 1), (30, 2)):
        found, refused = [], 0
        for window in windows(midnight, timedelta(minutes=minutes), 240 // minutes):
            try:
                found += taken("TIMESTAMP", clock, {"v": window})
            except ConfigError:
                refused += 1
        assert (found, refused) == (list(range(6)), n_refused)

    long_day = Window(*(datetime(2024, 11, n, tzinfo=NEW_YORK) for n in (3, 4)))
    edges = ["2024-11-02 23:59:59", "2024-11-03", "2024-11-03T23:59:59", "2024-11-04", None]
    for type_ in ("DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_NS", "VARCHAR"):
        assert taken(type_, edges, {"v": long_day}) == [1, 2]
    from_six = Window(*(datetime(2024, 11, n, 6, tzinfo=NEW_YORK) for n in (2, 3)))
    assert taken("DATE", edges, {"v": [from_six, from_six]}) == [1, 2]
