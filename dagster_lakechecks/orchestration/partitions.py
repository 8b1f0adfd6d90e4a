"""Dagster's partition keys as slices of a table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import dagster as dg

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.source import Partition, Window
from dagster_lakechecks.orchestration.dagster_internals import keys_by_dimension


def slice_of(
    table: TableName,
    definition: dg.PartitionsDefinition[Any],
    expression: str | Mapping[str, str] | None,
    keys: Sequence[str],
) -> Partition:
    """Exactly the rows of these keys, which may have gaps between them. No keys take no rows."""
    if not isinstance(definition, dg.MultiPartitionsDefinition):
        if not isinstance(expression, str):
            raise _no_expression(table, expression, "'its_column'")
        return [{expression: _values(definition, keys)}] if keys else []
    # The dimension of time comes last, so that its windows can be joined.
    outer, inner = sorted(definition.partitions_defs, key=lambda d: _is_time(d.partitions_def))
    if not isinstance(expression, Mapping) or expression.keys() != {outer.name, inner.name}:
        example = {outer.name: "its_column", inner.name: "its_column"}
        raise _no_expression(table, expression, repr(example))
    if expression[outer.name] == expression[inner.name]:
        raise ConfigError(
            f"Both partition dimensions of {table} name one column. Give each its own."
        )
    groups = defaultdict(list)
    for key in keys:
        parts = keys_by_dimension(definition, key)
        groups[parts[outer.name]].append(parts[inner.name])
    return [
        {
            expression[outer.name]: _values(outer.partitions_def, [key]),
            expression[inner.name]: _values(inner.partitions_def, inner_keys),
        }
        for key, inner_keys in groups.items()
    ]


def first_day(
    definition: dg.PartitionsDefinition[Any] | None, keys: Sequence[str] | None
) -> date | None:
    """The day on which the first window of these keys starts, in its own time zone."""
    if isinstance(definition, dg.MultiPartitionsDefinition):
        parts = [keys_by_dimension(definition, key) for key in keys or ()]
        dimensions = definition.partitions_defs
        days = (first_day(d.partitions_def, [part[d.name] for part in parts]) for d in dimensions)
        return min(filter(None, days), default=None)
    if not (keys and definition and _is_time(definition)):
        return None
    return date.fromordinal(_values(definition, keys)[0].start.toordinal())


def _is_time(definition: dg.PartitionsDefinition[Any]) -> bool:
    return isinstance(definition, dg.TimeWindowPartitionsDefinition)


def _values(definition: dg.PartitionsDefinition[Any], keys: Sequence[str]) -> list[Any]:
    if not isinstance(definition, dg.TimeWindowPartitionsDefinition):
        return [str(key) for key in keys]
    # Times of one zone compare by the wall clock, which shows an hour twice a year.
    windows = sorted(
        map(definition.time_window_for_partition_key, set(keys)), key=lambda w: w.start.timestamp()
    )
    return [Window(start, end) for start, end in windows]


def _no_expression(table: TableName, given: object, example: str) -> ConfigError:
    problem = "has no partition_expr" if given is None else f"has partition_expr={given!r}"
    return ConfigError(
        f"The asset of {table} is partitioned and {problem}, which does not tell the rows of one "
        f"partition. Give it metadata=lake_table(partition_expr={example})."
    )
