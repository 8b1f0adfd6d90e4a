"""Rules about how columns and tables agree."""

from typing import Unpack

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableLike, TableName
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds._kind import (
    MetricKind,
    MetricOptions,
    NamedOptions,
    Options,
    RowKind,
    ViewKind,
)
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.quoting import identifier, literal

__all__ = ["concatenation", "equal_row_count", "expression", "query", "relationships"]


def expression(name: str, sql: str, **options: Unpack[NamedOptions]) -> Rule:
    """A SQL condition holds for each row. A row for which it is NULL passes.

    In DuckDB NaN is greater than every number, so it passes `x > 0`. `accepted_range` catches it.

    Args:
        name: The check's name.
        sql: A condition on the row's columns, as in a WHERE clause.
        **options: See `help(rules)`.

    Example:
        rules.expression("shipped_after_order", "shipped_at >= ordered_at")
    """
    sql = given.sql_expression("sql", sql)
    named: Options = {**options, "name": given.text("name", name)}
    return Expression.rule([], " ".join(sql.split()), named, sql=sql)


class Expression(RowKind, made_by=expression, dimension="consistency"):
    has_users_sql = True

    def broken(self) -> str:
        broken = f"NOT ({self.spec['sql']}\n)"
        if "where" in self.spec:  # AND may run its sides in any order, and the SQL may raise
            return f"CASE WHEN ({self.spec['where']}\n) THEN {broken} ELSE false END"
        return broken


def query(name: str, sql: str, **options: Unpack[NamedOptions]) -> Rule:
    """A SELECT returns no rows. Each row that it returns is one failure.

    Args:
        name: The check's name.
        sql: One SELECT, over any tables of the lake. A table with no schema is looked for in the
            schema of the rule's own table, and then in `main`.
        **options: See `help(rules)`.

    Example:
        rules.query("within_limit", "SELECT id FROM orders GROUP BY id HAVING sum(amount) > 1000")
    """
    syntax.parse(given.text("sql", sql))
    named: Options = {**options, "name": given.text("name", name)}
    return UsersQuery.rule([], f"{name} finds no rows", named, sql=sql)


class UsersQuery(ViewKind, made_by=query, dimension="consistency"):
    takes_listing = has_users_sql = True
    names_real_columns = False

    def view(self) -> str:
        select = syntax.render(syntax.parse(self.spec["sql"]))
        if "listing" in self.spec or "where" in self.spec:
            return f"SELECT {self.listing} FROM ({select}) AS found{self.where()}"
        return select


def concatenation(
    column: str, of: given.Names, separator: str = "", **options: Unpack[Options]
) -> Rule:
    """A column equals other columns, joined as text. A row with NULL in any of them passes.

    Args:
        column: The column that holds the joined text.
        of: The columns to join, in order.
        separator: The text between them.
        **options: See `help(rules)`.

    Example:
        rules.concatenation("full_name", ["first_name", "last_name"], " ")
    """
    if not isinstance(separator, str):
        raise InvalidRule(f"separator={separator!r} is not valid. Give text.")
    parts = given.columns("of", of)
    label = f"{given.text('column', column)} is {', '.join(parts)} joined"
    label += f" by {separator!r}" if separator else ""
    spec = {"column": column, "of": parts, "separator": separator}
    return Concatenation.rule([column], label, options, **spec)


class Concatenation(RowKind, made_by=concatenation, dimension="consistency"):
    def broken(self) -> str:
        parts = (f"CAST({column} AS VARCHAR)" for column in self.columns("of"))
        joined = f" || {literal(self.spec['separator'])} || ".join(parts)
        return f"CAST({self.column} AS VARCHAR) != ({joined})"


def relationships(
    column: given.Names,
    to: TableLike,
    field: given.Names | None = None,
    *,
    guard_parent: bool = True,
    **options: Unpack[Options],
) -> Rule:
    """Each row's key is in another table, as with a foreign key. A key with a NULL part passes.

    Args:
        column: The key's column or columns.
        to: The parent table. With no schema, it is in that of the rule's own table.
        field: The parent's column or columns. By default they have the same names.
        guard_parent: Whether the rule also rejects a load of `to` that would orphan a row.
        **options: See `help(rules)`.

    Example:
        rules.relationships("customer_id", to="customers", field="id")
    """
    child = given.columns("column", column)
    fields = child if field is None else given.columns("field", field)
    if len(child) != len(fields):
        raise InvalidRule(f"column={column!r} and field={field!r} must name as many columns.")
    parent = given.table_reference("to", to)
    label = f"{', '.join(child)} is in {'.'.join(filter(None, parent))} ({', '.join(fields)})"
    given.switch("guard_parent", guard_parent)
    spec = {"columns": child, "to": parent, "fields": fields, "guard_parent": guard_parent}
    return Relationships.rule(child, label, options, **spec)


class Relationships(RowKind, made_by=relationships, dimension="consistency"):
    can_fail_fast = can_be_enforced = False

    @property
    def parent(self) -> TableName:
        return self.other_table

    @property
    def gates(self) -> tuple[TableName, ...] | None:
        return None if self.spec.get("guard_parent", True) else (self.table,)

    def broken(self) -> str:
        return self.broken_among(self.source(self.parent))

    def broken_among(self, parents: str) -> str:
        child, alias = identifier(self.table.name), self.unused("parent", [self.table.name])
        keys = [self.value_of(name, child) for name in self.spec["columns"]]
        fields = [self.value_of(name, alias, of_other=True) for name in self.spec["fields"]]
        match = " AND ".join(f"{field} = {key}" for field, key in zip(fields, keys, strict=True))
        whole_key = " AND ".join(f"{key} IS NOT NULL" for key in keys)
        return f"{whole_key} AND NOT EXISTS (SELECT 1 FROM {parents} AS {alias} WHERE {match})"


def equal_row_count(to: TableLike, **options: Unpack[MetricOptions]) -> Rule:
    """The table has as many rows as another. The result's `value` is the difference.

    It never rejects a load of the other table, which has to be loaded first.

    Args:
        to: The other table. With no schema, it is in that of the rule's own table.
        **options: See `help(rules)`. `where` filters only the rule's own table, while `by` and
            `per` divide both.

    Example:
        rules.equal_row_count("raw_orders")
    """
    other = given.table_reference("to", to)
    label = f"has as many rows as {'.'.join(filter(None, other))}"
    return EqualRowCount.rule(other[1:], label, options, to=other)


class EqualRowCount(MetricKind, made_by=equal_row_count, dimension="consistency"):
    @property
    def gates(self) -> tuple[TableName, ...]:
        return (self.table,)

    def metric(self) -> str:
        other = self.source(self.other_table)
        if not self.groups_by:
            return self.of_table(f"count(*) - (SELECT count(*) FROM {other})")
        # Each table is counted on its own, so that its saved totals can serve.
        keys = ", ".join(self.value_of(name, of_other=True) for name in self.groups_by)
        theirs = f"SELECT {keys}, -count(*) FROM {other} GROUP BY {keys}"
        both = f"({self.of_table('count(*)')} UNION ALL {theirs})"
        return self.of_rows(f"CAST(sum({self.value}) AS BIGINT)", both)

    def is_wrong(self, value: str) -> str:
        return f"{value} != 0"
