"""The common tests of the package dbt_expectations."""

from dagster_lakechecks.model.errors import InvalidRule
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
from dagster_lakechecks.rules.kinds import completeness, uniqueness, validity, volume
from dagster_lakechecks.sql import fragments
from dagster_lakechecks.sql.quoting import identifier

_EXPECT = "dbt_expectations.expect_"


@translates(_EXPECT + "column_values_to_be_null")
def _null(on: Tested, column_name: object, row_condition: object = None) -> Counterparts:
    return on.only(row_condition).holds(f"{column_name} IS NULL")


@translates(_EXPECT + "column_values_to_not_be_null", "completeness")
def _not_null(on: Tested, column_name: object, row_condition: object = None) -> Counterparts:
    on = on.only(row_condition)
    yield from on.own(completeness.not_null, column(column_name))
    yield from on.holds(f"{column_name} IS NOT NULL")


@translates(_EXPECT + "column_values_to_be_unique", "uniqueness")
def _unique(on: Tested, column_name: object, row_condition: object = None) -> Counterparts:
    return _compound_unique(on, [column_name], row_condition=row_condition)


@translates(_EXPECT + "compound_columns_to_be_unique", "uniqueness")
def _compound_unique(
    on: Tested,
    column_list: object,
    quote_columns: object = False,
    ignore_row_if: object = "all_values_are_missing",
    row_condition: object = None,
) -> Counterparts:
    keys = items("column_list", column_list)
    keys = [identifier(str(key)) for key in keys] if quote_columns else keys
    if ignore_row_if not in ("all_values_are_missing", "any_value_is_missing"):
        raise InvalidRule(f"Its ignore_row_if is {ignore_row_if!r}, which is not known.")
    skips_any = ignore_row_if == "any_value_is_missing" or len(keys) == 1
    # dbt puts no parentheses around the condition, so an OR in it lets NULL keys count.
    if skips_any and not fragments.has_bare_or(str(row_condition)):
        yield from on.only(row_condition).own(uniqueness.unique, *map(column, keys))
    missing = (" OR " if skips_any else " AND ").join(f"{key} IS NULL" for key in keys)
    yield on.repeated(keys, f"{row_condition or 'true'} AND NOT ({missing})")


@translates(_EXPECT + "column_values_to_be_between")
def _between(
    on: Tested,
    column_name: object,
    min_value: object = None,
    max_value: object = None,
    row_condition: object = None,
    strictly: object = False,
) -> Counterparts:
    return on.only(row_condition).in_range(column_name, min_value, max_value, not strictly)


@translates(_EXPECT + "column_values_to_be_in_set", variant=True)
@translates(_EXPECT + "column_values_to_not_be_in_set", variant=False)
def _in_set(
    wanted: bool,
    on: Tested,
    /,
    column_name: object,
    value_set: object,
    quote_values: object = True,
    row_condition: object = None,
) -> Counterparts:
    """dbt joins the set: NULL is not in it, and a value that is listed twice is found twice."""
    on, spelled = on.only(row_condition), constants("value_set", value_set, quote_values)
    is_in = f"coalesce(({column_name}) IN ({', '.join(spelled)}), false)"
    if wanted or len(set(spelled)) == len(spelled):
        return on.holds(is_in if wanted else f"NOT {is_in}")
    return on.expression(f"NOT {is_in}", counts_alike=False)


@translates(_EXPECT + "column_values_to_match_regex", variant="")
@translates(_EXPECT + "column_values_to_not_match_regex", variant="NOT ")
def _regex(
    negation: str,
    on: Tested,
    /,
    column_name: object,
    regex: object,
    row_condition: object = None,
    is_raw: object = False,  # it changes nothing on DuckDB
    flags: object = "",
) -> Counterparts:
    """A part of the text is enough, where our `matches` wants the whole."""
    found = f"regexp_matches({column_name}, '{regex}', '{flags}')"
    return on.only(row_condition).holds(negation + found)


@translates(_EXPECT + "column_values_to_match_like_pattern", variant="LIKE")
@translates(_EXPECT + "column_values_to_not_match_like_pattern", variant="NOT LIKE")
def _like(
    operator: str,
    on: Tested,
    /,
    column_name: object,
    like_pattern: object,
    row_condition: object = None,
) -> Counterparts:
    return on.only(row_condition).holds(f"{column_name} {operator} '{like_pattern}'")


@translates(_EXPECT + "column_value_lengths_to_be_between")
def _lengths(
    on: Tested,
    column_name: object,
    min_value: object = None,
    max_value: object = None,
    row_condition: object = None,
    strictly: object = False,
) -> Counterparts:
    on = on.only(row_condition)
    if not strictly:
        yield from on.own(validity.length, column(column_name), min_value, max_value)
    yield from on.holds(between(f"length({column_name})", min_value, max_value, not strictly))


@translates(_EXPECT + "column_value_lengths_to_equal")
def _length(
    on: Tested, column_name: object, value: object, row_condition: object = None
) -> Counterparts:
    return _lengths(on, column_name, value, value, row_condition)


@translates(_EXPECT + "column_pair_values_A_to_be_greater_than_B", "consistency")
def _greater(
    on: Tested,
    column_A: object,
    column_B: object,
    or_equal: object = False,
    row_condition: object = None,
) -> Counterparts:
    return on.only(row_condition).holds(f"{column_A} {'>=' if or_equal else '>'} {column_B}")


@translates(_EXPECT + "column_pair_values_to_be_equal", "consistency")
def _equal(
    on: Tested,
    column_A: object,
    column_B: object,
    row_condition: object = None,
) -> Counterparts:
    return on.only(row_condition).holds(f"{column_A} = {column_B}")


@translates(_EXPECT + "table_row_count_to_be_between", "volume")
def _row_counts(
    on: Tested,
    min_value: object = None,
    max_value: object = None,
    group_by: object = None,
    row_condition: object = None,
    strictly: object = False,
) -> Counterparts:
    on, groups = on.only(row_condition), items("group_by", group_by, at_least=0)
    if not strictly:
        yield from on.own(
            volume.row_count, min_value, max_value, by=columns(groups), counts_alike=False
        )
    yield on.false_for(between("count(*)", min_value, max_value, not strictly), groups)


@translates(_EXPECT + "table_row_count_to_equal", "volume")
def _row_count(
    on: Tested, value: object, group_by: object = None, row_condition: object = None
) -> Counterparts:
    return _row_counts(on, value, value, group_by, row_condition)


@translates(_EXPECT + "column_mean_to_be_between", variant="mean")
@translates(_EXPECT + "column_sum_to_be_between", variant="sum")
@translates(_EXPECT + "column_min_to_be_between", variant="min")
@translates(_EXPECT + "column_max_to_be_between", variant="max")
def _metric(
    function: str,
    on: Tested,
    /,
    column_name: object,
    min_value: object = None,
    max_value: object = None,
    group_by: object = None,
    row_condition: object = None,
    strictly: object = False,
) -> Counterparts:
    on, groups = on.only(row_condition), items("group_by", group_by, at_least=0)
    # A NaN fails our `aggregate`. It fails dbt's test where it makes the metric exceed a maximum.
    if function != "min" and max_value is not None and are_numbers(min_value, max_value):
        yield from on.own(
            validity.aggregate,
            column(column_name),
            function,
            min=min_value,
            max=max_value,
            inclusive=not strictly,
            by=columns(groups),
            counts_alike=False,
        )
    metric = f"{'avg' if function == 'mean' else function}({column_name})"
    yield on.false_for(between(metric, min_value, max_value, not strictly), groups)
