"""Each check's result at each commit, as the stamps have it."""

import pyarrow as pa

from dagster_lakechecks.audit.history import commits_of, partitions_of, run_of
from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.names import TableName

_OF_RESULT = {
    **dict.fromkeys(("status", "severity", "action", "scope"), pa.string()),
    **dict.fromkeys(("n_fail", "n_new", "n_checked", "n_quarantined"), pa.int64()),
    "value": pa.float64(),
}
# `table` and `check` are reserved words, which every filter would have to quote.
_COLUMNS = {
    "snapshot_id": pa.int64(),
    "time": pa.timestamp("us", "UTC"),
    **dict.fromkeys(("table_schema", "table_name", "check_name"), pa.string()),
    **_OF_RESULT,
    **dict.fromkeys(("author", "run_id"), pa.string()),
    "partitions": pa.list_(pa.string()),
    "expired": pa.bool_(),
    "waiver": pa.string(),
}


def results(gate: Gate, table: TableName | None) -> pa.Table:
    """Of the checks that a table owns, or of all. Oldest first."""
    timeline, rows = Timeline(gate.database), []
    for commit in commits_of(gate, timeline, table):
        if (stamp := commit.stamp) is None:
            continue
        names = None if table is None else timeline.names_of(table, commit, stamp)
        for result in stamp.report:
            if names is None or result.table in names:
                writes = [write for write in stamp.writes if write.table == result.table]
                row = (
                    *(commit.id, commit.time),
                    *(result.table.to_json() if result.table else (None, None)),
                    result.name,
                    *(getattr(result, name) for name in _OF_RESULT),
                    *(commit.author, run_of(stamp), partitions_of(stamp, writes or stamp.writes)),
                    commit.id not in timeline.live,
                    result.waiver,
                )
                rows.append(row)
    return pa.table(
        [[row[i] for row in rows] for i in range(len(_COLUMNS))], schema=pa.schema(_COLUMNS)
    )
