"""A metric of each partition of a load, or of its batch."""

import pyarrow as pa

from dagster_lakechecks.checking.change import Load
from dagster_lakechecks.checking.functions import as_table
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.result import WHOLE
from dagster_lakechecks.rulebook.book import read_own
from dagster_lakechecks.rules.kinds._kind import MetricKind
from dagster_lakechecks.sql.namespace import Namespace

_INDEX = "_lakechecks_partition"


def metrics(scans: Scans, namespace: Namespace, load: Load, kind: MetricKind) -> tuple[str, str]:
    """SELECTs of all the metrics, and of the wrong ones.

    A partition or a batch with no rows has no groups, and is judged as one group of no rows.
    """
    session, table, selects = scans.session, kind.table, []
    tables = [table, *([kind.other_table] if "to" in kind.spec else [])]
    label = kind.unused("partition", kind.groups_by)

    def measured(labels: list[str], rows: list[str]) -> str:
        by_index = kind.grouped_by([_INDEX, *kind.groups_by])
        each, of_none = (
            scans.query(read_own(k.metric(), table, namespace)[1], "", given)
            for k, given in [
                (by_index, dict(zip(tables, rows, strict=True))),
                (kind.grouped_by([]), {t: scans.rows(t, "false") for t in tables}),
            ]
        )
        found = session.keep(each, "metrics")[0]
        names = as_table(session, pa.table({_INDEX: range(len(labels)), label: labels}))
        return (
            f"FROM {names} JOIN {found} USING ({_INDEX}) UNION ALL BY NAME "
            f"SELECT *, (SELECT value FROM ({of_none})) AS {kind.value} "
            f"FROM {names} ANTI JOIN {found} USING ({_INDEX})"
        )

    if (partitions := load.partitions.get(table)) and partitions.labels:
        numbered = [
            f"SELECT *, {index} AS {_INDEX} FROM ({scans.rows(each, within)})"
            for each in tables
            for within, index in [partitions.numbering(session, scans.columns(each))]
        ]
        selects.append(measured(partitions.labels, numbered))
    if table in load.unpartitioned:
        if (added := load.changes[table].added) is None:
            raise ConfigError(f"We can't tell which rows this load brought to {table}.")
        batch, is_judged = added.relation, False
        if partitions and selects:  # their rows would dilute the batch of the same transaction
            within = partitions.numbering(session, scans.columns(table))[0]
            batch = f"(FROM {batch} WHERE ({within}) IS NOT TRUE)"
            has_rows = any(
                size.rows for size in load.sizes.get(table, ()) if size.series in (None, WHOLE)
            )
            is_judged = has_rows and not session.value(f"SELECT count(*) FROM {batch}")
        if not is_judged:
            whole = [batch, *(f"({scans.rows(other)})" for other in tables[1:])]
            selects.append(
                measured(["the batch"], [f"SELECT *, 0 AS {_INDEX} FROM {w}" for w in whole])
            )
    every = " UNION ALL BY NAME ".join(f"FROM ({select})" for select in selects)
    kept = session.keep(f"SELECT * EXCLUDE ({_INDEX}) FROM ({every}) ORDER BY {_INDEX}", "metrics")
    return f"FROM {kept[0]}", f"FROM {kept[0]} WHERE {kind.is_wrong(kind.value)}"


def are_judged(load: Load, kind: MetricKind) -> bool:
    partitions = load.partitions.get(kind.table)
    return kind.table in load.unpartitioned or bool(partitions and partitions.labels)
