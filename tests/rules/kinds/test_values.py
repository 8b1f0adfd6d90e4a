"""What constants mean, in columns of each type."""

import math
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, InvalidRule, Query, rules
from tests.plain import ask
from tests.support import rows, table


def counts(report):
    return {result.name: result.n_fail for result in report}


def test_none_among_the_accepted_values_hides_no_bad_value(lake):
    rule = rules.accepted_values("size", ["S", None, "M"])
    with pytest.raises(ChecksFailed) as rejected:
        lake.write("t", table(size=["S", None, "XL"]), checks=[rule])
    result = rejected.value.report["t__size__accepted_values"]
    assert (result.n_fail, result.sample) == (1, ({"size": "XL"},))


@pytest.mark.parametrize("kind", [pa.float32(), pa.float64()])
def test_nan_fails_a_range_that_the_files_statistics_lie_within(lake, kind):
    checks = [
        rules.accepted_range("x", 0, 10, name="both"),
        rules.accepted_range("x", min=0, name="least"),
        rules.accepted_range("x", max=10, name="most"),
        rules.accepted_range("x", max=math.inf, name="endless"),
        rules.accepted_range("x", "0", name="text"),
        rules.accepted_values("x", [1], name="listed"),
        rules.aggregate("x", "max", max=10, name="greatest"),
        rules.aggregate("x", "min", min=0, name="smallest"),
    ]
    values = np.ones(300_000)  # DuckLake notes only a NaN in the last row group of a file
    values[200_000] = math.nan
    lake.write("t", table(x=pa.array([1.0], kind)), checks=checks)
    commit = lake.write("t", table(x=pa.array(values, kind)), mode="append", action="flag")
    expected = {rule.name: 1 for rule in checks}
    assert counts(commit.report) == counts(lake.run_checks()) == expected
    assert commit.report["both"].sample == ({"x": "nan"},)


def test_statistics_still_answer_a_range_over_whole_numbers(lake, lake_options):
    lake.write("t", table(n=[1, 2]), checks=rules.accepted_range("n", 0, 10))
    assert "EMPTY_RESULT" in ask(lake_options, "EXPLAIN FROM checks.t__n__accepted_range")[0][1]


@pytest.mark.e2e
def test_a_float_means_the_nearest_value_of_the_columns_type(lake):
    generator = random.Random(4)
    numbers = [0.1, 0.1 + 0.2, 1e-7, -1234567.89, 1e15, 1e22, 1.2345678901234567e-5]
    numbers += [generator.random() * 10 ** generator.randint(-3, 6) for _ in range(8)]
    numbers += [0.9531472069104477, 0.18466034385487662]
    columns, checks = {}, []
    for kind in (np.float32, np.float64):
        for index, number in enumerate(numbers):
            name, held = f"{kind.__name__}_{index}", kind(number)
            below, above = (np.nextafter(held, kind(side)) for side in (-math.inf, math.inf))
            columns[name] = np.array([below, held, above])
            checks += [
                rules.accepted_range(name, number, number),
                rules.accepted_values(name, [number]),
            ]
    report = lake.write("t", table(**columns), checks=checks, action="flag").report
    assert [str(result) for result in report if result.n_fail != 2] == []
    assert not lake.add_checks("t", checks).changed


def test_constants_of_every_type_keep_their_exact_value(lake):
    berlin = datetime(2024, 3, 31, 3, tzinfo=ZoneInfo("Europe/Berlin"))
    moment, tick = datetime(2024, 1, 1, 0, 0, 0, 1), timedelta(microseconds=1)
    wide = "0.1234567890123456789012345678"
    cases = [  # a type, a constant, and three values of which it is the second
        ("BIGINT", 2**53 + 1, [2**53, 2**53 + 1, 2**53 + 2]),
        ("UBIGINT", 2**64 - 2, [2**64 - 3, 2**64 - 2, 2**64 - 1]),
        ("TINYINT", np.int64(-127), [-128, -127, -126]),
        ("INTEGER", 2.0, [1, 2, 3]),
        ("DECIMAL(10,2)", 19.99, ["19.98", "19.99", "20"]),
        ("DECIMAL(12,10)", Decimal("1E-9"), ["9e-10", "1e-9", "11e-10"]),
        ("DECIMAL(38,28)", Decimal(wide), [wide[:-1] + last for last in "789"]),
        ("DOUBLE", Decimal("0.30000000000000004"), [0.3, 0.1 + 0.2, 0.3000000000000001]),
        ("DOUBLE", 1e300, [9e299, 1e300, math.inf]),
        ("VARCHAR", "it's", ["It's", "it's", "it's "]),
        ("DATE", date(2024, 2, 29), ["2024-02-28", "2024-02-29", "2024-03-01"]),
        ("DATE", "2024-02-29", ["2024-02-28", "2024-02-29", "2024-03-01"]),
        ("TIMESTAMP", moment, [moment - tick, moment, moment + tick]),
        ("TIMESTAMP_NS", date(2024, 1, 1), ["2023-12-31", "2024-01-01", moment]),
        ("TIMESTAMPTZ", berlin, [berlin.astimezone(UTC) + k * tick for k in (-1, 0, 1)]),
        ("TIMESTAMPTZ", moment, [f"{moment}{offset}" for offset in ("+01", "+00", "-01")]),
        ("TIME", time(6), ["05:59:59", "06:00", "06:00:01"]),
        ("INTERVAL", "2 hours", ["1 hour", "120 minutes", "10 hours"]),
        ("UUID", UUID(int=2**127), [UUID(int=2**127 + k) for k in (-1, 0, 1)]),
    ]
    columns = ", ".join(f"unnest(?::VARCHAR[])::{c[0]} AS c{i}" for i, c in enumerate(cases))
    source = Query(f"SELECT {columns}", [list(map(str, values)) for _, _, values in cases])
    checks = []
    for index, (_, constant, _) in enumerate(cases):
        column = f"c{index}"
        checks += [
            rules.accepted_range(column, constant, constant, name=f"{column}_range"),
            rules.accepted_range(column, constant, inclusive=False, name=f"{column}_above"),
            rules.accepted_values(column, [constant], name=f"{column}_values"),
        ]
    expected = {rule.name: 2 for rule in checks}
    assert counts(lake.write("t", source, checks=checks, action="flag").report) == expected
    assert counts(lake.run_checks()) == expected
    assert not lake.add_checks("t", checks).changed


def test_an_aggregate_is_compared_in_the_columns_own_precision(lake):
    source = table(
        big=[2**53, 2**53 + 1],
        single=pa.array([0.05, 0.1], pa.float32()),
        price=[Decimal("0.01"), Decimal("0.02")],
    )
    checks = [
        rules.aggregate("big", "max", max=2**53, name="big"),
        rules.aggregate("single", "max", max=0.1, name="single"),
        rules.aggregate("price", "median", max=0.01, name="price"),
    ]
    report = lake.write("t", source, checks=checks, action="flag").report
    assert counts(report) == {"big": 1, "single": 0, "price": 1}
    assert report["price"].value == 0.015


def test_a_rule_that_does_not_fit_its_column_is_refused_and_never_passes(lake):
    lake.write("email", table(code=["1.4"], answer=["yes"]))
    unfit = [
        rules.accepted_values("code", [1, 2]),
        rules.accepted_values("answer", [True]),
        rules.accepted_range("code", 0),
        rules.freshness("code", "1 day"),
        rules.not_null("email"),  # DuckDB would take these for the whole row, and a function
        rules.not_null("user"),
        rules.unique("current_date"),
    ]
    with pytest.raises(InvalidRule) as refused:
        lake.add_checks("email", unfit)
    assert str(refused.value).count("\n- email__") == len(unfit)

    source = table(email=["a", "a", None], user=[1, 1, 5], n_rows=[1, 1, 1], gap_after=[1, 1, 1])
    fitting = [
        rules.not_null("email", "user"),
        rules.unique("email", "user", "n_rows"),
        rules.no_gaps("user", every=1, by="gap_after"),
    ]
    report = lake.write("email", source, checks=fitting, action="flag", on_schema_change="follow")
    assert [result.n_fail for result in report.report] == [1, 1, 1]


def test_where_keeps_an_expression_from_rows_that_it_cannot_read(lake):
    source = table(code=["5", "x", "-1"] * 5000, kind=["number", "text", "number"] * 5000)
    rule = rules.expression("plus", "code::INTEGER > 0", where="kind = 'number'", action="flag")
    assert counts(lake.write("t", source, checks=[rule]).report) == {"plus": 5000}
    assert counts(lake.run_checks()) == {"plus": 5000}


def test_month_ends_and_the_last_hour_of_a_day_make_no_gap(lake):
    days = [date(2023, 1, 31), date(2023, 2, 28), date(2023, 3, 31), date(2023, 5, 31)]
    times = [time(21), time(22, 30), time(23, 30), time(23, 45)]
    checks = [rules.no_gaps("day", every="1 month"), rules.no_gaps("at", every="1 hour")]
    lake.write("t", table(day=days, at=times), checks=checks, action="flag")
    assert rows(lake, "FROM checks.t__at__no_gaps") == [(times[0], times[1])]
    assert rows(lake, "FROM checks.t__day__no_gaps") == [(days[2], days[3])]


def test_freshness_measures_the_lag_in_seconds_of_any_kind_of_time(lake):
    then = datetime.now(UTC) - timedelta(hours=3)
    source = table(zoned=[then], naive=[then.replace(tzinfo=None)], day=[then.date()])
    checks = [rules.freshness(name, "2 hours", name=name) for name in source.column_names]
    report = lake.write("t", source, checks=checks, action="flag").report
    since_midnight = then.hour * 3600 + then.minute * 60 + then.second
    assert {result.name: result.value for result in report.failures} == pytest.approx(
        {"zoned": 10_800, "naive": 10_800, "day": 10_800 + since_midnight}, abs=300
    )
