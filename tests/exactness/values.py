"""Rows drawn from few values, so that keys meet, and from awkward ones."""

import math
import struct

from hypothesis import strategies as st

TEXTS = [
    *("", "a", "A", "melon", "O'Neil", "ONeil", "größe", "\\", "NULL"),
    *("漢" * 100, "漢" * 100 + "字", "я" * 200, "😀" * 70, "ع" * 150, "z" * 300, "z" * 300 + "a"),
]
FLOATS = [
    *(0.0, -0.0, 1.0, -2.5, 0.1, 0.1 + 0.2, 0.9729806351396937, 0.18466034385487662),
    *(1e-30, 1e22, math.inf, -math.inf, math.nan),
]
SINGLES = [struct.unpack("f", struct.pack("f", number))[0] for number in FLOATS]

KEYS = {
    "id": st.integers(0, 45),
    "customer": st.integers(0, 6),
    "amount": st.integers(0, 9),
    "day": st.integers(0, 2),
    "tier": st.integers(0, 2),
    "k": st.sampled_from(TEXTS),
    "f": st.sampled_from(FLOATS),
    "g": st.sampled_from(SINGLES),
}
_NESTED = st.fixed_dictionaries(
    {"name": KEYS["k"] | st.none(), "xs": st.lists(KEYS["f"] | st.none(), max_size=2) | st.none()}
)


def cells(column):
    values = _NESTED if column == "s" else KEYS.get(column, KEYS["amount"])
    return st.integers(0, 5).flatmap(lambda n: st.none() if n == 5 else values)


def batches(columns, *, key=None, fixed=None):
    """With a `key` each row has one of its own. `fixed` columns have one value throughout."""
    strategies = {column: cells(column) for column in columns}
    strategies |= {key: KEYS[key]} if key else {}
    strategies |= {column: st.just(value) for column, value in (fixed or {}).items()}
    distinct = (lambda row: "nan" if row[key] != row[key] else row[key]) if key else None
    return st.lists(st.fixed_dictionaries(strategies), max_size=5, unique_by=distinct)
