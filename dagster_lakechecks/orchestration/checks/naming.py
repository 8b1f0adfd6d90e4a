"""The names that the lake's checks take in Dagster."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable

import dagster as dg

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName, fold, name_in_schema
from dagster_lakechecks.orchestration.tables import DBT_ID_KEY, plain

VIEW_KEY = "lakechecks/check"
"""In the metadata of a check's spec: its name in the lake."""
SHOWN_FOR_KEY = "lakechecks/shown_for"
"""Likewise: the table of the asset that shows it."""


def name_in_lake(spec: dg.AssetCheckSpec, table: TableName | None = None) -> str:
    """With its asset's `table`, also that of a test which dagster-dbt shows."""
    if table and is_dbt_test(spec):
        return name_in_schema(table.schema, spec.name)
    return str(plain(spec.metadata, VIEW_KEY))


def is_dbt_test(spec: dg.AssetCheckSpec) -> bool:
    return DBT_ID_KEY in spec.metadata


def require_same_table(specs: Iterable[dg.AssetCheckSpec], table: TableName) -> None:
    """Checks are named and placed before a run, so they can't follow an asset to another table."""
    for spec in specs:
        built_for = plain(spec.metadata, SHOWN_FOR_KEY)
        if built_for is not None and fold(built_for) != fold(str(table)):
            raise ConfigError(
                f"The checks of {spec.asset_key.to_user_string()} were built for the table "
                f"{built_for}, and in this run its table is {table}. Give "
                "the schema in the definitions, not in run config."
            )


def dagster_names(names: Collection[str]) -> dict[str, str]:
    """Each name with `_` for what Dagster can't spell.

    Where several would then be one, all but the plainly spelled get a digest of their own name.
    """
    spelled = {name: re.sub(r"[^A-Za-z0-9_.]", "_", name) for name in names}
    # The names of a step's outputs have no dots.
    taken = Counter(spelling.replace(".", "_") for spelling in spelled.values())
    return {
        name: spelling
        if taken[flat := spelling.replace(".", "_")] == 1 or name == flat
        else f"{spelling}_{digest(name)}"
        for name, spelling in spelled.items()
    }


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]
