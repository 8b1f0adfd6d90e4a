"""Rules compiled into a running query, so that it stops at the first row that breaks one."""

from collections.abc import Sequence

import duckdb

from dagster_lakechecks.catalog.database import unique_name
from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.limits import MAX_SAMPLE_CELL_CHARACTERS, MAX_SAMPLE_COLUMNS
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import as_rules
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.kinds._kind import KINDS, Kind, kind_of
from dagster_lakechecks.rules.kinds._paths import parts
from dagster_lakechecks.sql.quoting import identifier, literal


def enforce(
    relation: duckdb.DuckDBPyRelation, checks: Sequence[Rule] | Rule
) -> duckdb.DuckDBPyRelation:
    """Make a DuckDB relation raise an error at the first row that breaks a rule. It needs no lake.

    Nothing runs until the relation is read, and only the rows that are read are checked. `unique`
    sees all rows before it returns any, and may reorder them.

    Args:
        relation: Any DuckDB relation.
        checks: A rule, or a list: `unique`, and the row rules except `relationships`.
            They can have no tolerance, and no action but "reject".

    Returns:
        A relation of the same rows. At a bad one it raises `duckdb.InvalidInputException`.

    Example:
        digits = enforce(duckdb.sql("FROM range(100) t(n)"), rules.accepted_range("n", max=9))
        try:
            digits.fetchall()
        except duckdb.InvalidInputException as error:
            assert "A row breaks the rule 'n__accepted_range'" in str(error)
    """
    if not isinstance(relation, duckdb.DuckDBPyRelation):
        raise ConfigError(f"enforce takes a DuckDB relation, not {type(relation).__name__}.")
    if len(set(map(fold, relation.columns))) < len(relation.columns):
        raise ConfigError("The relation has two columns of one name. Rename or drop one.")
    table = TableName("main", relation.alias)
    columns = list(map(Column, relation.columns, map(str, relation.types)))
    for rule in as_rules(checks):
        name, policy = rule.name or rule.stem, rule.policy
        kind = kind_of(rule, table, kind_of(rule, table).find_paths(lambda _: columns))
        if not kind.can_be_enforced:
            *able, last = sorted(name for name in KINDS if KINDS[name].can_be_enforced)
            raise InvalidRule(
                f"{name!r} can't be decided at a single row. An invariant is one of "
                f"{', '.join(able)} or {last}."
            )
        if policy.has_tolerance or policy.effective_action != "reject":
            raise InvalidRule(
                f"{name!r} lets failing rows through, and an invariant stops at the first. Leave "
                "out its severity, action and tolerances."
            )
        try:
            relation = _stopping(relation, rule, name, kind).set_alias(table.name)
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
    relation: duckdb.DuckDBPyRelation, rule: Rule, name: str, kind: Kind
) -> duckdb.DuckDBPyRelation:
    private = rule.policy.sample == 0
    broken = kind.invariant(private)
    listed = [] if private else rule.spec.get("listing", relation.columns)
    shown = list(dict.fromkeys(parts(kind.paths, name)[0] for name in listed))
    holds = unique_name("holds")
    checked = relation.project(f"*, {stop_at(broken, name, rule.label, shown)} AS {holds}")
    return checked.filter(holds).project(f"* EXCLUDE ({holds})")
