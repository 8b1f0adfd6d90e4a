"""A real lake and its model, changed together and compared after each change."""

import math
from collections import Counter
from datetime import timedelta

import duckdb
import pyarrow as pa
import pytest

from dagster_lakechecks import ChecksFailed, Query, rules
from dagster_lakechecks.catalog import side_files
from tests.exactness.model import Model, as_stored, bag, comparable
from tests.plain import plain_client
from tests.support import stamp


def built_in_rules(limit):
    return [
        rules.accepted_range("amount", 1, limit),
        rules.unique("id", where=f"amount < {limit}"),
        rules.unique("id", "day"),
        rules.relationships("customer", to="customers", field="id"),
        rules.group_row_count("day", min=2, max=limit),
        *(rules.unique(column) for column in "kfs"),
        *(rules.relationships(column, to="customers") for column in "kf"),
        rules.accepted_range("g", 0, limit),
        rules.accepted_values("k", ["melon", "a", "漢" * 100]),
        rules.expression("no_negative_zero", "1 / f > 0 OR 1 / s.xs[1] > 0"),
        rules.not_null("k"),
        rules.row_count(max=limit, where="amount > 2"),
        rules.null_rate("k", max=0.2),
        rules.equal_row_count("customers"),
        rules.aggregate("amount", "mean", max=limit),
        rules.aggregate("amount", "max", min=99),
        rules.aggregate("id", "sum", max=-1),
        rules.aggregate("f", "sum", max=limit),
        rules.aggregate("g", "min", min=99),
        rules.row_count(min=2, max=limit, by="k"),
        rules.row_count(max=1, by=["f", "day"], where="amount > 2"),
        rules.null_rate("k", max=0.2, by="g"),
        rules.equal_row_count("customers", by="k"),
        rules.aggregate("amount", "mean", max=limit, by="customer"),
        rules.aggregate("amount", "max", max=limit, by="day"),
        rules.aggregate("amount", "median", max=limit, by="k"),
        rules.aggregate("id", "sum", max=40, by="s"),
        rules.aggregate("id", "min", min=9, by="s.name"),
        rules.aggregate("f", "sum", max=limit, by="day"),
        rules.aggregate("g", "min", min=0, by="k"),
        rules.no_gaps("id", every=2),
        rules.no_gaps("amount", every=limit - 2, by="k", where="id > 1"),
    ]


class World:
    def __init__(self, lake, options, views):
        self.lake, self.options, self.model = lake, options, Model()
        self.methods = Counter()
        self.past = {}
        """The model at each snapshot that can still be read."""
        self.spoiled = False
        """Another client has written, and may have left statistics that mislead."""
        self.definitions = {}
        for table in self.model.rows:
            lake.write(table, self.model.arrow(table, []))
        self.ours = lake.connection()  # as `Lake.sql` reads, at a third of the cost
        self.plain = plain_client(options, inlining=True)
        self.define_outside("VIEW", 5)
        self.define_outside("MACRO", 6)
        created = (f"CREATE VIEW checks.{name} AS {sql};" for name, sql in views.items())
        self.plain.execute(f"BEGIN; CREATE SCHEMA checks; {''.join(created)} COMMIT")

    def write(self, writes, *, source="frame", action="flag", scope=None):
        """Each write is a table, its rows and its options. All go into one transaction."""
        model, rejection = self.model.copy(), None
        try:
            with self.lake.transaction(action=action) as tx:
                for table, rows, options in writes:
                    batch = model.arrow(table, rows)
                    given = _as_query(batch) if source == "query" and rows else batch
                    tx.write(table, given, scope=scope, on_schema_change="follow", **options)
                    model.write(table, rows, **options)
        except ChecksFailed as error:
            rejection = error
        report = rejection.report if rejection else tx.commit.report
        self._compare_counts(report, model)
        if action == "reject" and scope == "table":
            assert bool(rejection) == any(result.n_fail for result in report)
        if not rejection:
            self.model = model
            self._committed(tx.commit)

    def script(self, writes, *, deletes=(), update=False):
        """The same changes as SQL, through one gated connection."""
        with self.lake.gated_connection(action="flag") as con:
            for table, rows, options in writes:
                frame = self.model.arrow(table, rows)
                con.execute("CREATE OR REPLACE TEMP TABLE batch AS FROM frame")
                for statement in _as_script(table, frame.column_names, **options):
                    con.execute(*statement)
                if key := options.get("key"):  # MERGE updates each row that has the key
                    held = bag(row.get(key) for row in self.model.rows[table])
                    rows = [
                        r for r in rows for _ in range(held[comparable(as_stored(r[key]))] or 1)
                    ]
                self.model.write(table, rows, **options)
            for table, column, value in deletes:
                sql = f"DELETE FROM {table} WHERE {column} = {_marker(column)}"
                con.cursor().executemany(sql, [[_text(value)]])
                self.model.remove(table, column, [value])
            if update:
                con.execute(f"PREPARE p AS {self._mirror_amounts()}; EXECUTE p; COMMIT")
        self._compare_counts(con.outcome.report, self.model)
        self._committed(con.outcome)

    def insert(self, table, rows, *, gated):
        if not gated:  # an inlined struct loses its quotes, and another client's zeros may turn
            rows = [as_stored({**row, "s": None} if "s" in row else row) for row in rows]
        if rows:
            query = _as_query(self.model.arrow(table, rows))
            self.model.add(table, rows)
            self._run(f"INSERT INTO {table} {query.sql}", query.parameters, gated)

    def delete(self, table, column, value, *, gated):
        # Another client's filter may miss rows by now, so it gets one that no statistic serves.
        subject = column if gated else f"[{column}][1]"
        self.model.remove(table, column, [value])
        self._run(f"DELETE FROM {table} WHERE {subject} = {_marker(column)}", [_text(value)], gated)

    def update(self, *, gated):
        self._run(self._mirror_amounts(), None, gated)

    def _mirror_amounts(self):
        self.model.rows["orders"] = [
            {**row, "amount": None if row["amount"] is None else 9 - row["amount"]}
            if row["day"] == 1
            else row
            for row in self.model.rows["orders"]
        ]
        return "UPDATE orders SET amount = 9 - amount WHERE day = 1"

    def widen(self, table, column):
        """The next gated write changes the column's type in its own commit."""
        self.model.schemas[table][column] = pa.int64()

    def widen_outside(self, table, column, rows):
        self.widen(table, column)
        self.plain.execute(f"BEGIN; ALTER TABLE {table} ALTER {column} TYPE BIGINT")
        self.insert(table, rows, gated=False)
        self.plain.execute("COMMIT")

    def add_column(self):
        columns = self.model.schemas["orders"]
        columns[f"x{len(columns)}"] = pa.int32()

    def change_rules(self, checks):
        commit = self.lake.add_checks("orders", checks)
        self._compare_counts(commit.report, self.model)
        self._committed(commit)

    def define_outside(self, kind, limit):
        body = {
            "VIEW": f"big_orders AS SELECT id, amount, day FROM orders WHERE amount > {limit}",
            "MACRO": f"too_big(x) AS x > {limit}",
        }[kind]
        self.definitions[kind] = f"CREATE OR REPLACE {kind} {body}"
        self.plain.execute(self.definitions[kind])

    def store_option(self, name, value, table):
        # On the library's own attach, which would not see another's until it is opened again.
        self.ours.execute("CALL lake.set_option(?, ?, table_name => ?)", [name, value, table])

    def compact_outside(self, function):
        self.spoiled = True
        try:
            self.plain.execute(f"CALL ducklake_{function}")
        except duckdb.TransactionException as error:  # DuckLake's own fault, which changes nothing
            if "inlined-data aggregates" not in str(error):
                raise

    def harm_caches(self, *, delete):
        for file in list((self.options["path"] / "data" / side_files.FOLDER).rglob("*")):
            if file.is_file():
                file.unlink() if delete else file.write_bytes(bytes(8) + file.read_bytes()[8:])
        self.lake._gate.database.key_segments.clear()  # as in a new process

    def upkeep(self, *, expire):
        ages = {"keep": timedelta(0), "grace": timedelta(0)} if expire else {}
        self.lake.upkeep(max_deleted=0, **ages)
        self.spoiled = False
        if expire:
            self.past.clear()

    def compare_reads(self, probes, snapshot=None):
        """Each probe is a table, a column and a value."""
        at = "" if snapshot is None else f" AT (VERSION => {snapshot})"
        model = self.past.get(snapshot, self.model)
        with model.database() as oracle:
            for table, column, value in probes:
                for query, parameters in _queries(column, value):
                    expected = oracle.execute(query.format(table), parameters).fetchall()
                    query = query.format(table + at)
                    if not self.spoiled:
                        found = self.plain.execute(query, parameters).fetchall()
                        assert bag(found) == bag(expected), (query, parameters)
                    if not (self.spoiled and parameters and column in "fg"):
                        found = self.ours.execute(query, parameters).fetchall()
                        assert bag(found) == bag(expected), (query, parameters)

    def _run(self, sql, parameters, gated):
        if not gated:
            self.spoiled = True
            self.plain.execute(sql, parameters)
            return
        with self.lake.transaction(action="flag") as tx:
            tx.sql(sql, parameters)
        self._compare_counts(tx.commit.report, self.model)
        self._committed(tx.commit)

    def _committed(self, commit):
        if commit.changed:
            self.past[commit.snapshot_id] = self.model.copy()
            stamped = stamp(self.lake, commit.snapshot_id)["lakechecks"]["checks"]
            counts = {result.name: result.n_fail for result in commit.report}
            assert {check["check"]: check["n_fail"] for check in stamped} == counts

    def _compare_counts(self, report, model):
        with model.database(self.definitions.values()) as oracle:
            for result in report:
                expected = len(oracle.execute(f"SELECT 1 FROM ({result.sql})").fetchall())
                assert result.n_fail == expected, result
                if expected and result.value is not None:
                    metric = oracle.execute(f"SELECT value::DOUBLE FROM ({result.sql})").fetchone()
                    assert (result.value,) == pytest.approx(metric, abs=1e-6), result
                if result.scope == "table" and result.table:
                    assert result.n_checked == len(model.rows[result.table.name]), result
                assert (result.method == "full") == (result.why_full is not None)
                assert result.n_new is None or 0 <= result.n_new <= result.n_fail
                self.methods[result.name, result.method] += 1


def _as_script(table, columns, mode="replace", key=None, partition=None):
    if key:
        changes = ", ".join(f"{column} = batch.{column}" for column in columns)
        matched = f"WHEN MATCHED THEN UPDATE SET {changes} WHEN NOT MATCHED THEN INSERT"
        yield [f"MERGE INTO {table} USING batch ON {table}.{key} = batch.{key} {matched}"]
        return
    for column, value in (partition or {}).items():
        same = f"{column} IS NOT DISTINCT FROM {_marker(column)}"
        yield [f"DELETE FROM {table} WHERE {same}", [_text(value)]]
    emptied = f"TRUNCATE {table}; " if mode == "replace" and not partition else ""
    yield [f"CREATE TABLE IF NOT EXISTS {table} (x INT); {emptied}INSERT INTO {table} FROM batch"]


def _queries(column, value):
    yield "FROM {}", None
    yield f"SELECT min({column}), max({column}), count(*) FROM {{}}", None
    yield f"SELECT count(*) FROM {{}} WHERE {column} IS NULL", None
    yield f"SELECT {column}, count(*) FROM {{}} GROUP BY 1", None
    yield f"SELECT {column} FROM {{}} ORDER BY 1 DESC LIMIT 2", None
    for comparison in ("=", "<", ">", "<>"):
        yield f"SELECT id FROM {{}} WHERE {column} {comparison} {_marker(column)}", [_text(value)]


def _marker(column):
    return f"?::{ {'k': 'VARCHAR', 'f': 'DOUBLE', 'g': 'FLOAT'}.get(column, 'INTEGER') }"


def _text(value):
    """DuckDB binds Python's NaN as NULL."""
    if isinstance(value, dict):
        return {name: _text(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_text, value))
    return ("nan" if math.isnan(value) else repr(value)) if isinstance(value, float) else value


def _as_query(batch):
    """The same rows from parameters, with a collation that the table will not have."""
    types = {"int32": "INTEGER", "int64": "BIGINT", "double": "DOUBLE", "float": "FLOAT"}
    types["string"] = "VARCHAR"
    cells = ", ".join(
        f"?::{types.get(str(field.type), 'STRUCT(name VARCHAR, xs DOUBLE[])')}"
        f"{' COLLATE NOCASE' if field.name == 'k' else ''} AS {field.name}"
        for field in batch.schema
    )
    values = [_text(value) for row in batch.to_pylist() for value in row.values()]
    return Query(" UNION ALL ".join([f"SELECT {cells}"] * len(batch)), values)
