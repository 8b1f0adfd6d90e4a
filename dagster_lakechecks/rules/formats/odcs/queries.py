"""SQL rules, and any other metric that none of our kinds measures."""

import re
from contextlib import suppress
from dataclasses import replace

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.formats.odcs.collecting import unnamed
from dagster_lakechecks.rules.formats.odcs.contract import Fields
from dagster_lakechecks.rules.formats.odcs.elements import Element
from dagster_lakechecks.rules.formats.odcs.operators import Demand
from dagster_lakechecks.rules.kinds import _arguments as given
from dagster_lakechecks.rules.kinds.consistency import query
from dagster_lakechecks.sql import syntax

_BEFORE, _AFTER = "SELECT count(*) FROM (\n", "\n) AS failing"
_PLACEHOLDER = re.compile(r"\$?\{(?:(?P<table>object|table|model)|property|column|field)\}")
_PARTS = re.compile(
    r"(?P<kept>--[^\n]*|/\*.*?\*/|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$|\b[eE]'(?:\\.|[^'\\])*')"
    rf"""|(?P<quoted>'[^']*'|"[^"]*")|{_PLACEHOLDER.pattern}""",
    re.DOTALL,
)


def counting(failing: str) -> str:
    """A SQL rule in this form is read as the rows that it counts."""
    return f"{_BEFORE}{failing}{_AFTER}"


def of_sql(fields: Fields, element: Element) -> Rule:
    sql = _filled_in(given.text("query", fields.get("query")).strip(), element)
    demand = Demand.of(fields)
    label = f"the result of its SQL is {demand.sql('').strip()}".replace("  ", " ")
    tolerance = demand.tolerance()
    if sql.startswith(_BEFORE) and sql.endswith(_AFTER) and tolerance is not None:
        with suppress(InvalidRule):  # the two parentheses may be no pair
            rule = unnamed(query, element, "sql", sql[len(_BEFORE) : -len(_AFTER)], label=label)
            return tolerating(rule, tolerance)
    select = syntax.render(syntax.parse(sql))
    # DuckDB holds NaN greater than every number, and compares the text '0.4' with 0 as an integer.
    number = "CAST(value AS DOUBLE)"
    holds = f"{demand.sql('value')} AND {demand.sql(number)} AND NOT isnan({number})"
    wrong = f"SELECT * FROM (SELECT ({select}) AS value) AS measured WHERE ({holds}) IS NOT TRUE"
    return unnamed(query, element, "sql", wrong, label=label)


def tolerating(rule: Rule, tolerance: int | str) -> Rule:
    """Up to its limit a contract's rule passes, and does not warn."""
    limit = tolerance or None
    return replace(rule, policy=replace(rule.policy, warn_above=limit, error_above=limit))


def _filled_in(sql: str, element: Element) -> str:
    """Inside quotes a placeholder is the bare name, and elsewhere the quoted one."""

    def part(found: re.Match[str]) -> str:
        if found["kept"]:
            return found[0]
        if not found["quoted"]:
            return element.source if found["table"] else element.sql
        quote = found[0][0]
        return _PLACEHOLDER.sub(lambda inner: name(inner).replace(quote, quote * 2), found[0])

    def name(found: re.Match[str]) -> str:
        return element.table.name if found["table"] else element.column

    return _PARTS.sub(part, sql)
