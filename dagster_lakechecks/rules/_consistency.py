from __future__ import annotations

from typing import Unpack

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableLike
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._arguments import NamedOptions, Names, Options, declare
from dagster_lakechecks.sql import syntax


def expression(name: str, sql: str, **options: Unpack[NamedOptions]) -> Rule:
    """A SQL condition holds for each row. A row for which it is NULL passes.

    DuckDB holds NaN greater than every number, so NaN passes `x > 0`. `accepted_range` catches it.
    """
    sql = given.sql_expression("sql", sql)
    named: Options = {**options, "name": given.text("name", name)}
    return declare("expression", [], " ".join(sql.split()), "consistency", named, sql=sql)


def query(name: str, sql: str, **options: Unpack[NamedOptions]) -> Rule:
    """A SELECT returns no rows. A bare table name is sought in the owner's schema, then in main."""
    syntax.parse(given.text("sql", sql))
    named: Options = {**options, "name": given.text("name", name)}
    return declare("query", [], f"{name} finds no rows", "consistency", named, sql=sql)


def concatenation(column: str, of: Names, separator: str = "", **options: Unpack[Options]) -> Rule:
    """The column equals the columns `of`, as text, joined. A NULL in any of them passes."""
    if not isinstance(separator, str):
        raise InvalidRule(f"separator={separator!r} is not valid. Give text.")
    parts = given.columns("of", of)
    label = f"{given.text('column', column)} is {', '.join(parts)} joined"
    label += f" by {separator!r}" if separator else ""
    spec = {"column": column, "of": parts, "separator": separator}
    return declare("concatenation", [column], label, "consistency", options, **spec)


def relationships(
    column: Names,
    to: TableLike,
    field: Names | None = None,
    *,
    guard_parent: bool = True,
    **options: Unpack[Options],
) -> Rule:
    """Each key is in the table `to`, in `field` (by default columns of the same names).

    A key with a NULL part passes. The rule also stops a load of `to` that would orphan a row,
    unless `guard_parent` is false. A bare `to` is in the schema of the rule's own table.
    """
    child = given.columns("column", column)
    fields = child if field is None else given.columns("field", field)
    if len(child) != len(fields):
        raise InvalidRule(f"column={column!r} and field={field!r} must name as many columns.")
    parent = given.table_reference("to", to)
    label = f"{', '.join(child)} is in {'.'.join(filter(None, parent))} ({', '.join(fields)})"
    given.switch("guard_parent", guard_parent)
    spec = {"columns": child, "to": parent, "fields": fields, "guard_parent": guard_parent}
    return declare("relationships", child, label, "consistency", options, **spec)


def equal_row_count(to: TableLike, **options: Unpack[Options]) -> Rule:
    """The table has as many rows as `to`. `where` picks rows of the rule's own table.

    It never stops a load of `to`, which has to land first.
    """
    other = given.table_reference("to", to)
    label = f"has as many rows as {'.'.join(filter(None, other))}"
    return declare("equal_row_count", other[1:], label, "consistency", options, to=other)
