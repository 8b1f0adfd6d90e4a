"""Rules compiled into a running query, so that it stops at the first row that breaks one."""

from __future__ import annotations

from collections.abc import Sequence

import duckdb

from dagster_lakechecks.catalog.database import unique_name
from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.limits import MAX_SAMPLE_CELL_CHARACTERS, MAX_SAMPLE_COLUMNS
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import as_rules
from dagster_lakechecks.model.rule import ROW_KINDS, Rule
from dagster_lakechecks.rulebook import compiling
from dagster_lakechecks.sql.quoting import identifier, literal

INVARIANT_KINDS = ROW_KINDS - {"relationships"}


def enforce(
    relation: duckdb.DuckDBPyRelation, checks: Sequence[Rule] | Rule
) -> duckdb.DuckDBPyRelation:
    """The same rows, from a relation that raises an error naming the rule at the first bad one.

    It takes row rules and `unique`. Nothing runs until the relation is read, and the error is
    then DuckDB's `InvalidInputException`. `unique` has to see all rows before it gives any.
    """
    if not isinstance(relation, duckdb.DuckDBPyRelation):
        raise ConfigError(f"enforce takes a DuckDB relation, not {type(relation).__name__}.")
    if len(set(map(fold, relation.columns))) < len(relation.columns):
        raise ConfigError("The relation has two columns of one name. Rename or drop one.")
    table = TableName("main", relation.alias)
    for rule in as_rules(checks):
        name, policy = rule.name or rule.stem, rule.policy
        if rule.kind not in INVARIANT_KINDS | {"unique"}:
            raise InvalidRule(
                f"{name!r} can't be decided at a single row. An invariant is one of "
                f"{', '.join(sorted(INVARIANT_KINDS))} or unique."
            )
        if policy.has_tolerance or policy.effective_action != "reject":
            raise InvalidRule(
                f"{name!r} lets failing rows through, and an invariant stops at the first. Leave "
                "out its severity, action and tolerances."
            )
        try:
            relation = _stopping(relation, rule, name, table).set_alias(table.name)
        except (duckdb.BinderException, duckdb.CatalogException) as error:
            raise InvalidRule(f"The rule {name!r} does not fit the relation: {error}") from None
    return relation


def stop_at(broken: str, name: str, label: str | None, shown: Sequence[str]) -> str:
    """An expression that is true, except that it raises an error where `broken` is.

    Select it, and filter on the result. As a filter itself, DuckDB could move it below a join or
    an EXCEPT, to rows that the query does not return.
    """
    message = [literal(f"{heading(name)} ({label})")]
    for position, column in enumerate(shown[:MAX_SAMPLE_COLUMNS]):
        value = f"left(CAST({identifier(column)} AS VARCHAR), {MAX_SAMPLE_CELL_CHARACTERS})"
        message += [literal(f"{', ' if position else ': '}{column}="), f"coalesce({value}, 'NULL')"]
    return f"CASE WHEN {broken} THEN error(concat({', '.join(message)})) ELSE true END"


def heading(name: str) -> str:
    """How the error of a rule starts."""
    return f"A row breaks the rule {name!r}"


def _stopping(
    relation: duckdb.DuckDBPyRelation, rule: Rule, name: str, table: TableName
) -> duckdb.DuckDBPyRelation:
    private = rule.policy.sample == 0
    if rule.kind == "unique":
        broken = _repeats(rule, table, private)
    else:
        broken = compiling.failing_condition(rule, table)
        if private:  # DuckDB's own error would quote the value that it could not evaluate
            broken = f"TRY(({broken}) IS TRUE) IS NOT FALSE"
    shown = [] if private else rule.spec.get("listing", relation.columns)
    holds = unique_name("holds")
    checked = relation.project(f"*, {stop_at(broken, name, rule.label, shown)} AS {holds}")
    return checked.filter(holds).project(f"* EXCLUDE ({holds})")


def _repeats(rule: Rule, table: TableName, private: bool) -> str:
    keys = [compiling.column_of(table, name) for name in rule.spec["by"]]
    counted = " AND ".join(f"{key} IS NOT NULL" for key in keys)
    if where := rule.spec.get("where"):
        counted += (
            f" AND coalesce(TRY(({where}\n) IS TRUE), true)" if private else f" AND ({where}\n)"
        )
    return f"{counted} AND count(*) FILTER ({counted}) OVER (PARTITION BY {', '.join(keys)}) > 1"
