"""Which failing groups of a metric rule are a load's own: those whose rows it changed."""

from collections.abc import Mapping

from dagster_lakechecks.checking.change import TableChange
from dagster_lakechecks.checking.incremental.regions import States, union
from dagster_lakechecks.checking.scans import Scans
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.rulebook.book import read_own
from dagster_lakechecks.rules.kinds._kind import MetricKind
from dagster_lakechecks.sql import trees
from dagster_lakechecks.sql.namespace import Namespace, View
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.sql.reading import Reading


def touched_groups(
    scans: Scans,
    namespace: Namespace,
    kind: MetricKind,
    changes: Mapping[TableName, TableChange],
    failing: str,
) -> str | None:
    """The groups in the SELECT `failing` that the load changed, or None if we can't tell."""
    _, reading = read_own(kind.metric(), kind.table, namespace)
    if not _groups_rows_as_they_are(reading) or not all(
        change.is_known for change in changes.values()
    ):
        return None
    # Over the rows that came and went, the metric has a row for each group that they are of.
    moved = {table: States(scans, table, changes.get(table)) for table in reading.tables_used}
    touched = reading.over(
        {table: union(s.added, s.removed) or s.now("false") for table, s in moved.items()}
    )
    keys = (identifier(column.name) for column in scans.describe(f"({touched})")[:-1])
    same = " AND ".join(f"failing.{key} IS NOT DISTINCT FROM touched.{key}" for key in keys)
    return f"FROM ({failing}) AS failing SEMI JOIN ({touched}) AS touched ON {same}"


def _groups_rows_as_they_are(reading: Reading) -> bool:
    """Through a subquery or a view, one row may decide the group of another."""
    if reading.totalled and not reading.totalled.is_nested:
        return True
    reads_view = any(isinstance(meant, View) for meant in reading.lookups.values())
    return not (reads_view or trees.tables_in_expressions(reading.tree))
