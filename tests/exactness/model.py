"""The oracle: rows in Python lists, and SQL over them in memory with DuckDB's optimizer off."""

import math
from collections import Counter

import duckdb
import pyarrow as pa

SCHEMAS = {
    "orders": {
        "id": pa.int32(),
        "customer": pa.int32(),
        "amount": pa.int32(),
        "day": pa.int32(),
        "k": pa.string(),
        "f": pa.float64(),
        "g": pa.float32(),
        "s": pa.struct([("name", pa.string()), ("xs", pa.list_(pa.float64()))]),
    },
    "customers": {"id": pa.int32(), "tier": pa.int32(), "k": pa.string(), "f": pa.float64()},
}


def comparable(value):
    """NaN equals NaN. A zero keeps its sign, since none may turn negative."""
    if isinstance(value, dict):
        return tuple(map(comparable, value.values()))
    if isinstance(value, list | tuple):
        return tuple(map(comparable, value))
    if isinstance(value, float) and (math.isnan(value) or value == 0):
        return repr(value)
    return value


def bag(rows):
    return Counter(map(comparable, rows))


def as_stored(value):
    if isinstance(value, dict):
        return {name: as_stored(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(as_stored, value))
    return 0.0 if isinstance(value, float) and value == 0 else value


class Model:
    def __init__(self):
        self.schemas = {name: dict(columns) for name, columns in SCHEMAS.items()}
        self.rows = {name: [] for name in SCHEMAS}

    def copy(self):
        other = Model()
        other.schemas = {name: dict(columns) for name, columns in self.schemas.items()}
        other.rows = dict(self.rows)
        return other

    def arrow(self, table, rows):
        return pa.Table.from_pylist(rows, pa.schema(self.schemas[table]))

    def add(self, table, rows):
        self.rows[table] = [*self.rows[table], *map(as_stored, rows)]

    def remove(self, table, column, values):
        going = bag(map(as_stored, values))
        self.rows[table] = [r for r in self.rows[table] if comparable(r.get(column)) not in going]

    def write(self, table, rows, mode="replace", key=None, partition=None):
        if key:
            self.remove(table, key, [row[key] for row in rows])
        elif partition:
            ((column, value),) = partition.items()
            self.remove(table, column, [value])
        elif mode == "replace":
            self.rows[table] = []
        self.add(table, rows)

    def database(self, definitions=()):
        """The rows as plain tables of a database named like the lake."""
        connection = duckdb.connect(config={"threads": 1})
        connection.execute("ATTACH ':memory:' AS lake; USE lake; PRAGMA disable_optimizer")
        for table, rows in self.rows.items():
            connection.from_arrow(self.arrow(table, rows)).create(table)
        for definition in definitions:
            connection.execute(definition)
        return connection
