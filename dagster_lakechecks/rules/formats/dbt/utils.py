"""The common tests of the package dbt_utils."""

from decimal import Decimal

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.rules.formats.dbt.built_in import orphans
from dagster_lakechecks.rules.formats.dbt.counterparts import (
    Counterparts,
    Tested,
    are_numbers,
    between,
    column,
    columns,
    constants,
    items,
    translates,
)
from dagster_lakechecks.rules.kinds import completeness, consistency, freshness, validity
from dagster_lakechecks.sql import fragments
from dagster_lakechecks.sql.quoting import identifier, literal

_FIXED_SPANS = ("second", "minute", "hour", "day", "week")


def _groups(group_by_columns: object) -> list[object]:
    return items("group_by_columns", group_by_columns, at_least=0)


@translates("dbt_utils.accepted_range")
def accepted_range(
    on: Tested,
    column_name: object,
    min_value: object = None,
    max_value: object = None,
    inclusive: object = True,
) -> Counterparts:
    return on.in_range(column_name, min_value, max_value, bool(inclusive))


@translates("dbt_utils.expression_is_true", "consistency")
def expression_is_true(on: Tested, expression: object, column_name: object = None) -> Counterparts:
    return on.holds(str(expression) if column_name is None else f"{column_name} {expression}")


@translates("dbt_utils.not_empty_string", "completeness")
def not_empty_string(
    on: Tested, column_name: object, trim_whitespace: object = True
) -> Counterparts:
    trim = "trim" if trim_whitespace in (True,) else ""  # the text "true" does not count
    return on.holds(f"{trim}({column_name}) != ''")


@translates("dbt_utils.not_accepted_values")
def not_accepted_values(
    on: Tested, column_name: object, values: object, quote: object = True
) -> Counterparts:
    listed = ", ".join(constants("values", values, quote))
    yield from on.expression(f"({column_name}) NOT IN ({listed})", counts_alike=False)
    yield f"SELECT DISTINCT {column_name} FROM {on} WHERE ({column_name}) IN ({listed})"


@translates("dbt_utils.unique_combination_of_columns", "uniqueness")
def unique_combination_of_columns(
    on: Tested, combination_of_columns: object, quote_columns: object = False
) -> Counterparts:
    """Our `unique` would skip a key with a NULL part."""
    keys = items("combination_of_columns", combination_of_columns)
    yield on.repeated([identifier(str(key)) for key in keys] if quote_columns else keys)


@translates("dbt_utils.at_least_one", "completeness")
def at_least_one(on: Tested, column_name: object, group_by_columns: object = ()) -> Counterparts:
    """`null_rate` would pass an empty table."""
    groups = _groups(group_by_columns)
    metric = (column(column_name), "distinct_count")
    yield from on.own(validity.aggregate, *metric, min=1, by=columns(groups), counts_alike=False)
    yield on.false_for(f"count({column_name}) > 0", groups)


@translates("dbt_utils.not_constant")
def not_constant(on: Tested, column_name: object, group_by_columns: object = ()) -> Counterparts:
    yield on.false_for(f"count(DISTINCT {column_name}) != 1", _groups(group_by_columns))


@translates("dbt_utils.not_null_proportion", "completeness")
def not_null_proportion(
    on: Tested,
    column_name: object,
    at_least: object,
    at_most: object = 1,
    group_by_columns: object = (),
) -> Counterparts:
    groups = _groups(group_by_columns)
    if None not in (at_least, at_most) and are_numbers(at_least, at_most):
        high, low = (float(1 - Decimal(str(share))) for share in (at_least, at_most))
        bounds = {"min": low or None, "max": high, "by": columns(groups)}
        yield from on.own(completeness.null_rate, column(column_name), counts_alike=False, **bounds)
    share = f"count({column_name}) / nullif(count(*), 0)"
    yield on.false_for(between(share, at_least, at_most, True), groups)


@translates("dbt_utils.recency", "freshness")
def recency(
    on: Tested,
    field: object,
    datepart: object,
    interval: object,
    ignore_time_component: object = False,
    group_by_columns: object = (),
) -> Counterparts:
    if type(interval) is not int:
        raise InvalidRule(f"Its interval is {interval!r}, and must be a whole number.")
    span, groups = f"{interval} {datepart}", _groups(group_by_columns)
    if datepart in _FIXED_SPANS and not ignore_time_component:
        yield from on.own(
            freshness.freshness, column(field), span, by=columns(groups), counts_alike=False
        )
    latest, since = f"max({field})", f"CAST(now() - INTERVAL {literal(span)} AS TIMESTAMP)"
    if ignore_time_component:
        latest, since = f"CAST({latest} AS DATE)", f"CAST({since} AS DATE)"
    yield on.false_for(f"coalesce({latest} >= {since}, false)", groups)


@translates("dbt_utils.relationships_where", "consistency")
def relationships_where(
    on: Tested,
    column_name: object,
    to: object,
    field: object,
    from_condition: object = None,
    to_condition: object = None,
) -> Counterparts:
    """dbt puts no parentheses around `from_condition`, so an OR in it lets NULL keys fail."""
    parent = on.other(to).only(to_condition)
    if not to_condition and not fragments.has_bare_or(str(from_condition)):
        yield from on.only(from_condition).own(
            consistency.relationships, column(column_name), parent.reference, [column(field)]
        )
    yield orphans(on, column_name, parent, field, f" AND {from_condition or 'true'}")


@translates("dbt_utils.equal_rowcount", "consistency", fail_calc="sum(coalesce(diff_count, 0))")
def equal_rowcount(
    on: Tested, compare_model: object, group_by_columns: object = ()
) -> Counterparts:
    """dbt passes a group that only one table has, so groups are left to its own SQL."""
    if not group_by_columns:
        other = on.other(compare_model).reference
        yield from on.own(consistency.equal_row_count, other, counts_alike=False)
