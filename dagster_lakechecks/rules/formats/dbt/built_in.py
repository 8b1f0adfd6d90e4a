"""dbt's four tests. Their SELECTs have dbt's column names, which a `fail_calc` may use."""

from dagster_lakechecks.rules.formats.dbt.counterparts import (
    Counterparts,
    Tested,
    column,
    constants,
    translates,
)
from dagster_lakechecks.rules.kinds import completeness, consistency, uniqueness, validity
from dagster_lakechecks.sql import fragments


@translates("not_null", "completeness")
def not_null(on: Tested, column_name: object) -> Counterparts:
    yield from on.own(completeness.not_null, column(column_name))
    yield from on.expression(f"NOT ({column_name} IS NULL)")
    yield f"SELECT * FROM {on} WHERE {column_name} IS NULL"


@translates("unique", "uniqueness")
def unique(on: Tested, column_name: object) -> Counterparts:
    yield from on.own(uniqueness.unique, column(column_name))
    yield (
        f"SELECT {column_name} AS unique_field, count(*) AS n_records FROM {on} "
        f"WHERE {column_name} IS NOT NULL GROUP BY {column_name} HAVING count(*) > 1"
    )


@translates("accepted_values")
def accepted_values(
    on: Tested, column_name: object, values: object, quote: object = True
) -> Counterparts:
    """dbt counts the distinct values, and we the rows."""
    spelled = constants("values", values, quote)
    listed, texts = ", ".join(spelled), list(map(fragments.text_spelled, spelled))
    if None not in texts:
        yield from on.own(validity.accepted_values, column(column_name), texts, counts_alike=False)
    yield from on.expression(f"({column_name}) IN ({listed})", counts_alike=False)
    yield (
        f"SELECT {column_name} AS value_field, count(*) AS n_records FROM {on} "
        f"WHERE ({column_name}) NOT IN ({listed}) GROUP BY {column_name}"
    )


@translates("relationships", "consistency")
def relationships(on: Tested, column_name: object, to: object, field: object) -> Counterparts:
    parent = on.other(to)
    yield from on.own(
        consistency.relationships, column(column_name), parent.reference, [column(field)]
    )
    yield orphans(on, column_name, parent, field)


def orphans(on: Tested, key: object, parent: Tested, field: object, also: str = "") -> str:
    children = f"SELECT {key} AS from_field FROM {on} WHERE {key} IS NOT NULL{also}\n"
    parents = f"SELECT 1 FROM (SELECT {field} AS to_field FROM {parent}) AS parent"
    return (
        f"SELECT from_field FROM ({children}) AS child "
        f"WHERE NOT EXISTS ({parents} WHERE parent.to_field = child.from_field)"
    )
