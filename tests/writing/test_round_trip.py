"""Whatever is written reads back equal, or is refused with the column and an example."""

import itertools
import math
import os
import random
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from dagster_lakechecks.model.errors import InvalidData

SEED = int(os.environ.get("ROUND_TRIP_SEED", "0"))
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DAY = 86_400 * 10**9
TEXTS = ["", "x'y", 'a"b', "größe 🦆", "NULL", "a\0b", "{x}", "a{SNAPSHOT_ID}b", "z" * 300, "07"]
FLOATS = [0.0, 1.0, 3.0, -1.7, 0.1, 19.99, 2.0**53, 1e20, 1e-7, math.inf, math.nan]
NUMBERS = [
    *(getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(pa.float16(), pa.float32(), pa.float64(), pa.bool_()),
    *(pa.decimal32(5, 2), pa.decimal64(12, 0), pa.decimal128(10, 2), pa.decimal128(38, 18)),
    *(pa.decimal128(5, -2), pa.decimal256(20, 4), pa.decimal256(60, 4)),
]
TIMES = [
    *(pa.date32(), pa.date64(), pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
    *(pa.timestamp(unit, zone) for unit in NANOSECONDS for zone in (None, "Asia/Kathmandu")),
    *map(pa.duration, NANOSECONDS),
    pa.month_day_nano_interval(),
]
OTHERS = [
    *(pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())),
    *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3), pa.null()),
]
LEAVES = NUMBERS + TIMES + OTHERS


def nest(rng, type_):
    return rng.choice(
        [
            pa.list_(type_),
            pa.large_list(type_),
            pa.list_(type_, 2),
            pa.list_view(type_),
            pa.struct([("a b", type_), ("it's", pa.int32())]),
            pa.map_(pa.string(), type_),
        ]
    )


def draw(rng, type_, awkward):
    """A value of the type. Unless `awkward`, it is one that a lake can hold."""
    is_ = pa.types
    if is_.is_null(type_) or rng.random() < 0.15:
        return None
    if is_.is_struct(type_):
        return {field.name: draw(rng, field.type, awkward) for field in type_}
    if is_.is_map(type_):
        return [(key, draw(rng, type_.item_type, awkward)) for key in "ab"[: rng.randrange(3)]]
    if type_.num_fields:
        size = getattr(type_, "list_size", rng.randrange(3))
        return [draw(rng, type_.value_type, awkward) for _ in range(size)]
    if is_.is_boolean(type_):
        return rng.random() < 0.5
    if is_.is_integer(type_):
        top = 2 ** (type_.bit_width - is_.is_signed_integer(type_)) - 1
        return rng.choice([0, 1, 5, top, -top - 1 if is_.is_signed_integer(type_) else 3])
    if is_.is_floating(type_):
        return rng.choice(FLOATS)
    if is_.is_decimal(type_):
        digits = type_.precision if awkward else min(type_.precision, 38)
        return Decimal(f"{rng.choice([0, 100, -1999, 10**digits - 1])}e{-type_.scale}")
    if is_.is_temporal(type_):
        return draw_time(rng, type_, awkward)
    if is_.is_fixed_size_binary(type_):
        return rng.randbytes(3)
    text = rng.choice([text for text in TEXTS if awkward or "SNAPSHOT_ID" not in text])
    return text.encode() + b"\xff" if "binary" in str(type_) else text


def draw_time(rng, type_, awkward):
    nanoseconds = rng.choice([0, 10**9, 123_456_789, DAY - 1])
    if not awkward:
        nanoseconds -= nanoseconds % 10**6
    days = rng.choice([0, 1, 60, 20_000])
    if (awkward and rng.random() < 0.3) or pa.types.is_timestamp(type_):
        days *= rng.choice([1, -1])
    if pa.types.is_interval(type_):
        return pa.MonthDayNano([rng.randrange(30), days, nanoseconds])
    if pa.types.is_date(type_):
        return days * (1 if type_ == pa.date32() else DAY // 10**6)
    return (nanoseconds + (0 if pa.types.is_time(type_) else days * DAY)) // NANOSECONDS[type_.unit]


def meaning(scalar):
    """A value in a form that does not depend on its type, with nanoseconds kept."""
    type_, is_ = scalar.type, pa.types
    if not scalar.is_valid:
        return None
    if is_.is_struct(type_):
        return {name: meaning(value) for name, value in scalar.items()}
    if type_.num_fields:
        return [meaning(value) for value in scalar.values]
    if is_.is_interval(type_):
        months, days, nanoseconds = scalar.as_py()
        return "duration", months, days * DAY + nanoseconds
    if is_.is_duration(type_):
        return "duration", 0, scalar.value * NANOSECONDS[type_.unit]
    if is_.is_date(type_):
        return "naive", scalar.value * (DAY if type_ == pa.date32() else 10**6)
    if is_.is_temporal(type_):
        kind = "time" if is_.is_time(type_) else "zoned" if type_.tz else "naive"
        return kind, scalar.value * NANOSECONDS[type_.unit]
    value = scalar.as_py()
    return "NaN" if value != value else str(value) if isinstance(value, UUID) else value


def write_and_compare(lake, name, values, same=lambda given, kept: given == kept, **options):
    """Gives the refusal's message, or None after it has seen that every value is back."""
    batch = pa.table({"n": pa.array(range(len(values)), pa.int64()), "the value": values})
    try:
        lake.write(name, batch, **options)
    except InvalidData as error:
        return str(error)
    back = lake.sql(f'SELECT "the value" FROM {name} ORDER BY n').to_arrow_table().column(0)
    for given, kept in zip(values, back, strict=True):
        assert same(meaning(given), meaning(kept)), (values.type, back.type)
    return None


def test_every_arrow_type_takes_ordinary_values_unchanged(lake):
    rng = random.Random(SEED)
    types = [*LEAVES, *(nest(rng, t) for t in LEAVES), *(nest(rng, nest(rng, t)) for t in LEAVES)]
    given = {
        f"c{index}": pa.array([draw(rng, type_, False) for _ in range(12)], type_)[2:]
        for index, type_ in enumerate(types)
    }
    lake.write("t", pa.table(given))
    back = lake.sql("FROM t").to_arrow_table()
    for name, values in given.items():
        assert list(map(meaning, back[name])) == list(map(meaning, values)), values.type


def test_awkward_values_read_back_equal_or_are_refused_with_an_example(lake):
    rng, refusals = random.Random(SEED), []
    for index, leaf in enumerate([*TIMES, *OTHERS[:4], NUMBERS[-1]]):
        type_ = nest(rng, leaf) if rng.random() < 0.5 else leaf
        values = pa.array([draw(rng, type_, True) for _ in range(4)], type_)
        refusals.append(write_and_compare(lake, f"t{index}", values))
    assert None in refusals
    assert any(refusals)
    for message in filter(None, refusals):
        assert "'the value'" in message
        assert "such as" in message


def same_number(given, kept):
    """A float also stands for the shortest decimal that prints as it, as 19.99 does."""
    if isinstance(given, list) and isinstance(kept, list):
        return len(given) == len(kept) and all(map(same_number, given, kept))
    if {type(given), type(kept)} == {float, Decimal} and given != kept:
        number, decimal = sorted((given, kept), key=lambda value: isinstance(value, Decimal))
        as_single = pa.scalar(float(decimal), pa.float32()).as_py()
        return number in (float(decimal), as_single)
    return given == kept


@pytest.mark.e2e
def test_values_for_a_column_of_another_type_read_back_equal_or_are_refused(lake):
    rng, refusals = random.Random(SEED), []
    numbers = ["BOOLEAN", "TINYINT", "UBIGINT", "BIGINT", "FLOAT", "DOUBLE", "DECIMAL(38,18)"]
    times = ["DATE", "TIMESTAMP_S", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMPTZ", "TIME", "VARCHAR"]
    pairs = [*itertools.product(NUMBERS, numbers), *itertools.product(TIMES, times)]
    for index, (type_, declared) in enumerate(rng.sample(pairs, 60)):
        if rng.random() < 0.3:
            type_, declared = pa.list_(type_), f"{declared}[]"
        values = pa.array([draw(rng, type_, False) for _ in range(2)], type_)
        contract = {"n": "BIGINT", "the value": declared}
        refusals.append(
            write_and_compare(lake, f"t{index}", values, same_number, contract=contract)
        )
    assert refusals.count(None) > 10
    assert sum("'the value'" in message for message in filter(None, refusals)) > 10
