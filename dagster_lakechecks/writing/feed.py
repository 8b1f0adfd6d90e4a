"""A change feed: which row of each key counts, and whether it is a write or a delete."""

from collections.abc import Sequence
from dataclasses import dataclass

import duckdb

from dagster_lakechecks.catalog.float_files import past_statistics
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.model.errors import ConfigError, InvalidData, InvalidRule, QueryFailed
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.result import counted
from dagster_lakechecks.sql import side_effects, syntax, trees
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import identifier, identifiers
from dagster_lakechecks.writing import merging
from dagster_lakechecks.writing.messages import example, names
from dagster_lakechecks.writing.schema import Intake, SchemaPlan
from dagster_lakechecks.writing.sqltypes import FLOATS

_IS_DELETE = "_lakechecks_is_delete"


@dataclass(frozen=True)
class Feed:
    """At most one row for each key, with the batch's columns in the table's types."""

    latest: str
    outdated: str | None = None
    """The batch's rows that have given way to newer ones, of the batch or of the table."""

    @property
    def writes(self) -> str:
        return f"(FROM {self.latest} WHERE NOT {_IS_DELETE})"

    @property
    def deletes(self) -> str:
        return f"(FROM {self.latest} WHERE {_IS_DELETE})"


def require_condition(table: TableName, delete_when: str, namespace: Namespace) -> None:
    subject = f"The delete_when of {table}"
    try:
        tree = syntax.parse_expression(delete_when)
    except InvalidRule as error:
        raise ConfigError(f"{subject} is not valid: {error}") from None
    side_effects.require_reading(delete_when, namespace, subject)
    is_plain = trees.names_its_columns(tree) and trees.named_columns(tree) is not None
    if not is_plain or trees.tables_in(tree):
        raise ConfigError(
            f"{subject} may read only the row's own columns, each by its name. Work the rest out "
            "in the source, and give it as a column."
        )


def is_newer(this: Sequence[str], that: Sequence[str]) -> str:
    """Whether one sequence is after another. Where a NULL would decide, it is not true."""
    if not this:
        return "false"
    return f"({this[0]} > {that[0]} OR ({this[0]} = {that[0]} AND {is_newer(this[1:], that[1:])}))"


def reduced(
    load: Intake, plan: SchemaPlan, key: Sequence[Column], sequence: Sequence[Column]
) -> Feed:
    """Copy the latest row of each key."""
    session, rows = load.session, _marked(load, plan)
    if not sequence:
        return Feed(rows)
    _require_an_order(load, key, sequence, rows)
    order = ", ".join(f"{identifier(column.name)} DESC" for column in sequence)
    window = f"PARTITION BY {identifiers(column.name for column in key)} ORDER BY {order}"
    latest, _ = session.keep(f"FROM {rows} QUALIFY row_number() OVER ({window}) = 1", "latest")
    others = f"{rows} AS given ANTI JOIN {latest} AS held ON {merging.same_key((*key, *sequence))}"
    return Feed(latest, f"(SELECT * EXCLUDE ({_IS_DELETE}) FROM {others})")


def drop_outdated(
    load: Intake, feed: Feed, key: Sequence[Column], sequence: Sequence[Column], held: str
) -> None:
    """Take out the rows of which the table has a newer one. `held` picks its rows of these keys."""
    session = load.session
    stored, given = (
        [past_statistics(f"{side}.{identifier(column.name)}", column.type) for column in sequence]
        for side in ("held", "given")
    )
    session.execute(
        f"DELETE FROM {feed.latest} AS given WHERE EXISTS ("
        f"FROM (FROM {session.table(load.table)} WHERE {held}) AS held "
        f"WHERE {merging.same_key(key)} AND {is_newer(stored, given)})"
    )


def _marked(load: Intake, plan: SchemaPlan) -> str:
    """The batch, with whether each row is a delete. Without a sequence it is always a copy."""
    session, batch, delete_when = load.session, load.batch, load.options.delete_when
    values = ", ".join(
        f"{plan.transfers[fold(name)].converted if fold(name) in plan.transfers else quoted} "
        f"AS {quoted}"
        for name, quoted in ((column.name, identifier(column.name)) for column in batch.columns)
    )
    if any(fold(column.name) == _IS_DELETE for column in batch.columns):
        raise InvalidData(f"A change feed reserves the name {_IS_DELETE!r}. Rename that column.")
    rows = f"(SELECT {values} FROM {batch.relation})"
    if delete_when is None:
        return f"(SELECT *, false AS {_IS_DELETE} FROM {rows})"
    condition = f"({delete_when}\n)" if batch.n_rows else "false"  # an empty one may lack columns
    subject = f"delete_when={delete_when!r} of {load.table}"
    try:
        with session.users_names():
            # In WHERE, DuckDB refuses aggregates and window functions.
            answers = f"(SELECT {condition} FROM {rows} WHERE {condition} IS NOT NULL)"
            type_ = describe(session, answers)[0].type
            if type_ != "BOOLEAN" and session.execute(f"FROM {answers} LIMIT 1"):
                raise ConfigError(
                    f"{subject} gives {type_}, not true or false. Compare it with a value."
                )
            select = f"SELECT *, {condition} IS TRUE AS {_IS_DELETE} FROM {rows}"
            return session.keep(select, "feed")[0]
    except (duckdb.BinderException, duckdb.CatalogException) as error:
        raise ConfigError(
            f"{subject} is not a condition on a row of the batch ({str(error).splitlines()[0]}). "
            f"The batch has the columns {names(column.name for column in batch.columns)}."
        ) from None
    except (duckdb.DataError, duckdb.InvalidInputException) as error:
        raise QueryFailed(
            f"{subject} raised an error, so nothing was written: {session.database.explain(error)}"
        ) from None


def _require_an_order(
    load: Intake, key: Sequence[Column], sequence: Sequence[Column], rows: str
) -> None:
    session, listed = load.session, [column.name for column in (*key, *sequence)]
    quoted = list(map(identifier, listed))
    subject = f"The batch for {load.table} can't be ordered by {names(listed[len(key) :])}"
    # NaN is greater than every number, so no later row could ever take its place.
    missing = " OR ".join(
        f"{name} IS NULL" + (f" OR isnan({name})" if load.type_of(column).kind in FLOATS else "")
        for column, name in zip(sequence, quoted[len(key) :], strict=True)
    )
    if n := session.value(f"SELECT count(*) FROM {rows} WHERE {missing}"):
        raise InvalidData(
            f"{subject}: the sequence is NULL or NaN in {counted(n, 'row')}"
            f"{example(session, rows, missing, *quoted)}. Fill or drop them."
        )
    if not session.execute(f"FROM {merging.repeated(listed, rows)} LIMIT 1"):
        return  # which spares comparing whole rows
    tied = merging.repeated(listed, f"(SELECT DISTINCT * FROM {rows})")
    if session.execute(f"FROM {tied} LIMIT 1"):
        raise InvalidData(
            f"{subject}: different rows have the same key and sequence"
            f"{example(session, tied, 'true', *quoted)}. Add a column to sequence_by that tells "
            "which is the later."
        )
