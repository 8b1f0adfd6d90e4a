"""The SQL of each kind of rule. Tables stand in it without the lake's alias."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from dagster_lakechecks.model.constants import Constant, decode
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.rule import FIGURE_KINDS, GROUP_KINDS, ROW_KINDS, Rule
from dagster_lakechecks.sql import syntax
from dagster_lakechecks.sql.purity import CLOCK_COLUMNS
from dagster_lakechecks.sql.quoting import identifier, identifiers, literal

Spec = Mapping[str, Any]
_Spell = Callable[[Constant], str]


def view_sql(rule: Rule, table: TableName) -> str:
    """The query that returns what breaks the rule."""
    spec = rule.spec
    listing = identifiers(spec.get("listing", ())) or "*"
    if rule.kind in ROW_KINDS:
        return f"SELECT {listing} FROM {_name(table)} WHERE {failing_condition(rule, table)}"
    if rule.kind in GROUP_KINDS:
        wrong = "count(*) > 1" if rule.kind == "unique" else _outside("count(*)", spec)
        return f"{_groups(spec, table)} HAVING {wrong}"
    if rule.kind in FIGURE_KINDS:
        return f"SELECT * FROM ({figure_sql(rule, table)}) AS measured WHERE {_wrong_figure(rule)}"
    if rule.kind == "no_gaps":
        return _gaps(spec, table)
    query = syntax.render(syntax.parse(spec["sql"]))
    if "listing" in spec or "where" in spec:
        return f"SELECT {listing} FROM ({query}) AS found{_where(spec)}"
    return query


def failing_condition(rule: Rule, table: TableName, parent: str | None = None) -> str:
    """True for a row that breaks a row rule. The row's source must have the table's bare name.

    `parent` stands in for the table that `relationships` points to.
    """
    spec = rule.spec
    column = column_of(table, spec.get("column", ""))
    match rule.kind:
        case "not_null":
            broken = " OR ".join(f"{column_of(table, name)} IS NULL" for name in spec["columns"])
        case "accepted_values":
            broken = _not_among(column, [decode(value) for value in spec["values"]])
        case "accepted_range":
            bound = decode(spec["max"] if spec["min"] is None else spec["min"])
            broken = _outside(column, spec) + _or_nan(column, bound)
        case "matches":
            broken = f"NOT regexp_full_match({column}, {literal(spec['pattern'])})"
        case "length":
            broken = _outside(f"length({column})", spec)
        case "concatenation":
            parts = (f"CAST({column_of(table, name)} AS VARCHAR)" for name in spec["of"])
            joined = f" || {literal(spec['separator'])} || ".join(parts)
            broken = f"CAST({column} AS VARCHAR) != ({joined})"
        case "relationships":
            broken = _orphaned(spec, table, parent or _name(other_table(rule, table)))
        case _:
            broken = f"NOT ({spec['sql']}\n)"
            if "where" in spec:  # AND may run its sides in any order, and the SQL may raise
                broken = f"CASE WHEN ({spec['where']}\n) THEN {broken} ELSE false END"
    return f"({spec['where']}\n) AND ({broken})" if "where" in spec else f"({broken})"


def figure_sql(rule: Rule, table: TableName) -> str:
    """The query that measures a figure, as one row with the column `value`."""
    spec, source = rule.spec, _name(table)
    column = column_of(table, spec.get("column", ""))
    match rule.kind:
        case "null_rate":
            figure = f"CAST(count(*) - count({column}) AS DOUBLE) / nullif(count(*), 0)"
        case "aggregate":
            figure = _aggregate(column, spec)
        case "freshness":
            figure = f"epoch(now()) - epoch(max({column}))"
        case "equal_row_count":
            figure = f"count(*) - (SELECT count(*) FROM {_name(other_table(rule, table))})"
        case "not_unique":
            return f"SELECT count(*) AS value FROM ({_groups(spec, table)} HAVING count(*) > 1)"
        case _:
            figure = "count(*)"
    return f"SELECT {figure} AS value FROM {source}{_where(spec)}"


def other_table(rule: Rule, table: TableName) -> TableName:
    schema, name = rule.spec["to"]
    return TableName(schema or table.schema, name)


def gated_tables(rule: Rule, table: TableName) -> tuple[TableName, ...] | None:
    """The tables whose loads the rule can stop. None is every table that it reads."""
    owner_only = rule.kind == "equal_row_count" or rule.spec.get("guard_parent") is False
    return (table,) if owner_only else None


def column_of(table: TableName, name: str) -> str:
    """With no such column, `user` would mean a function, and the table's name the whole row."""
    has_other_meaning = fold(name) in CLOCK_COLUMNS or fold(name) == fold(table.name)
    return f"{identifier(table.name)}.{identifier(name)}" if has_other_meaning else identifier(name)


def _name(table: TableName) -> str:
    return f"{identifier(table.schema)}.{identifier(table.name)}"


def _where(spec: Spec, *conditions: str) -> str:
    parts = [f"({spec['where']}\n)", *conditions] if "where" in spec else conditions
    return f" WHERE {' AND '.join(parts)}" if parts else ""


def _outside(value: str, spec: Spec) -> str:
    bounds = {"<": decode(spec["min"]), ">": decode(spec["max"])}
    strict = "" if spec["inclusive"] else "="

    def condition(spell: _Spell) -> str:
        given = ((side, bound) for side, bound in bounds.items() if bound is not None)
        return " OR ".join(f"{value} {side}{strict} {spell(bound)}" for side, bound in given)

    return _exactly(value, condition)


def _or_nan(value: str, constant: Constant | None) -> str:
    """NaN is above any minimum, and DuckLake's statistics can hide it from other comparisons.

    For other types the term folds away, and statistics still answer the rest.
    """
    if isinstance(constant, str):
        return f" OR ({_is_float(value)} AND isnan(TRY_CAST({value} AS DOUBLE)))"
    if isinstance(constant, int | float | Decimal) and not isinstance(constant, bool):
        return f" OR ({_is_float(value)} AND isnan({value}))"
    return ""


def _is_float(value: str) -> str:
    return f"typeof({value}) IN ('FLOAT', 'DOUBLE')"


def _not_among(column: str, values: Sequence[Any]) -> str:
    def unlisted(spell: _Spell) -> str:
        return f"{column} NOT IN ({', '.join(map(spell, values))})"

    def condition(spell: _Spell) -> str:
        # IN would cast a text column, and take '1.4' for 1. `<` adds no row, and refuses to bind.
        return f"{unlisted(spell)} OR {column} < {spell(min(values))}"

    if isinstance(values[0], str):
        return unlisted(literal)
    return _exactly(column, condition) + _or_nan(column, values[0])


def _exactly(value: str, condition: Callable[[_Spell], str]) -> str:
    """A comparison in which each number means the nearest value of the column's own type."""
    plain, for_floats = condition(_spelled), condition(_spelled_for_floats)
    if plain == for_floats:
        return plain
    return f"CASE WHEN {_is_float(value)} THEN {for_floats} ELSE {plain} END"


def _spelled(constant: Constant) -> str:
    if isinstance(constant, Decimal) and constant.is_finite():
        return f"({constant:f})"  # with an exponent it would be a DOUBLE
    return literal(constant)


def _spelled_for_floats(constant: Constant) -> str:
    """DuckDB reads 0.1 as a DECIMAL, and rounds a long one twice on its way to a float.

    Text is read directly as the column's type.
    """
    if isinstance(constant, float | Decimal) and 1e-37 < abs(float(constant)) < 1e38:
        text = _spelled(constant).strip("()")
        digits = text.lstrip("-").replace(".", "")
        if "e" in text or len(digits) > 10 or int(digits) > 2**24:
            return literal(text)
    return _spelled(constant)


def _wrong_figure(rule: Rule) -> str:
    match rule.kind:
        case "freshness":
            limit = f"epoch(CAST({literal(rule.spec['max_age'])} AS INTERVAL))"
            return f"value IS NULL OR value > {limit}"
        case "equal_row_count":
            return "value != 0"
        case "not_unique":
            return "value = 0"
        case "aggregate":
            return f"{_outside('value', rule.spec)} OR isnan(value)"
    return _outside("value", rule.spec)


def _aggregate(column: str, spec: Spec) -> str:
    """The figure, or NaN if the column holds one."""
    match function := spec["function"]:
        case "distinct_count":
            return f"count(DISTINCT {column})"
        case "stddev":  # it raises an error on NaN and infinity
            finite = f"isfinite({column})"
            figure = f"stddev_samp({column}) FILTER ({finite})"
            return f"CASE WHEN bool_or(NOT {finite}) THEN CAST('nan' AS DOUBLE) ELSE {figure} END"
        case "median" | "quantile":  # the division keeps a DECIMAL's midpoints from being cut off
            share = 0.5 if function == "median" else spec["quantile"]
            figure = f"quantile_cont({column} / 1, {literal(share)})"
        case _:
            figure = f"{'avg' if function == 'mean' else function}({column})"
    # The maximum is then NaN, and unlike a constant it leaves the figure its exact type.
    return f"CASE WHEN bool_or(isnan({column})) THEN max({column}) ELSE {figure} END"


def _groups(spec: Spec, table: TableName) -> str:
    names = spec["by"]
    keys = [column_of(table, name) for name in names]
    examples = [name for name in spec.get("listing", ()) if fold(name) not in map(fold, names)]
    shown = [
        *keys,
        f"count(*) AS {_unused('n_rows', [*names, *examples])}",
        *(f"min({identifier(name)}) AS {identifier(name)}" for name in examples),
    ]
    whole_keys = (f"{key} IS NOT NULL" for key in keys)
    return (
        f"SELECT {', '.join(shown)} FROM {_name(table)}{_where(spec, *whole_keys)} "
        f"GROUP BY {', '.join(keys)}"
    )


def _orphaned(spec: Spec, table: TableName, parent: str) -> str:
    child, alias = identifier(table.name), _unused("parent", [table.name])
    pairs = list(
        zip(map(identifier, spec["columns"]), map(identifier, spec["fields"]), strict=True)
    )
    whole_key = " AND ".join(f"{child}.{column} IS NOT NULL" for column, _ in pairs)
    match = " AND ".join(f"{alias}.{field} = {child}.{column}" for column, field in pairs)
    return f"{whole_key} AND NOT EXISTS (SELECT 1 FROM {parent} AS {alias} WHERE {match})"


def _gaps(spec: Spec, table: TableName) -> str:
    column = column_of(table, spec["column"])
    series = ", ".join(column_of(table, name) for name in spec["by"])
    start, end = (_unused(name, spec["by"]) for name in ("gap_after", "gap_until"))
    window = f"{f'PARTITION BY {series} ' if series else ''}ORDER BY {column}"
    steps = (
        f"SELECT {f'{series}, ' if series else ''}lag({column}) OVER ({window}) AS {start}, "
        f"{column} AS {end} FROM {_name(table)}{_where(spec, f'{column} IS NOT NULL')}"
    )
    if isinstance(spec["every"], int):
        return f"SELECT * FROM ({steps}) AS steps WHERE {end} - {start} > {spec['every']}"
    step = f"CAST({literal(spec['every'])} AS INTERVAL)"
    # Month ends follow each other too, though 28 February plus a month is 28 March.
    month_ends = f"{end} + INTERVAL 1 DAY > {start} + INTERVAL 1 DAY + {step}"
    due = f"{start} + {step}"  # a time of day wraps round at midnight
    late = f"{end} > {due} AND {due} > {start}"
    return f"SELECT * FROM ({steps}) AS steps WHERE {late} AND {month_ends}"


def _unused(name: str, taken: list[str]) -> str:
    while name in map(fold, taken):
        name += "_"
    return name
