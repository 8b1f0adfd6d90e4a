"""The built-in rules. Each function returns a `Rule`, which says what must be true of a table.

Pass rules as `checks=` to `Lake.write` or `lake_table`, or store them with `Lake.add_checks`. A
stored rule is a *check*; most are views in the lake that return what breaks them. By default a
failing check rejects the load. NULL passes every rule that is not about NULLs.

    each row        not_null, accepted_values, accepted_range, matches, length, expression,
                    concatenation, relationships
    keys, series    unique, group_row_count, no_gaps
    one metric      null_rate, aggregate, row_count, equal_row_count, freshness, not_unique
    each load       batch_size, volume_change, deadline, python
    any SELECT      query
    from a file     from_dbt, from_odcs

Only `where` and `sql` are SQL. A column's name is taken as typed, and "address.zip" means a field
of a struct. A bad argument raises `InvalidRule`.

Options of every rule:
    name: The check's name, unique in the lake. By default `<table>__<columns>__<rule>`, as in
        `orders__id__unique`, with `<schema>__` in front outside `main`.
    label: What it means, in a few words. By default it is made from the arguments.
    severity: "error" (the default) or "warn".
    action: What a failure does to the load. "reject" rolls it back, and is the default for an
        error. "flag" commits it and records the failure, and is the default for a warning.
        "quarantine" commits the good rows, and puts the failing ones in the table
        `_quarantine.<schema>__<table>`; it is for row rules, and `python`.
    where: A SQL condition. Only these rows are checked. Not for load rules.
    listing: The columns to show of a failing row. Not for metric rules, load rules or `no_gaps`.
    warn_above: Up to this many failures pass: a count (10) or a share (0.01 or "1%"). If given
        without `error_above`, it makes "warn" the default severity.
    error_above: Up to this many failures only warn. Neither tolerance goes with quarantine, or
        with a metric rule, `batch_size`, `volume_change` or `deadline`.
    reason: Why the rule exists.
    dimension: The kind of quality that it guards: "completeness", "uniqueness", "validity",
        "consistency", "freshness" or "volume". Each rule has a default.
    sample: How many failing rows a result shows, in place of the lake's `sample`. 0 shows none.

Options of the metric rules:
    by: A column, or several. Each group is judged on its own, and NULL is a group.
    per: "partition" judges each partition of a load, an empty one too. The default is "table".

Example:
    checks = [
        rules.unique("id"),
        rules.accepted_range("amount", min=0, action="quarantine"),
        rules.null_rate("amount", max=0.1, severity="warn", reason="Billing needs it"),
    ]
    commit = lake.write("sales", pa.table({"id": [1, 2], "amount": [5, None]}), checks=checks)
    assert commit.report.status == "warned"
"""

from typing import TYPE_CHECKING

from dagster_lakechecks.rules.formats.dbt.reading import from_dbt as from_dbt
from dagster_lakechecks.rules.formats.odcs.reading import from_odcs as from_odcs
from dagster_lakechecks.rules.kinds._kind import constructors as _constructors
from dagster_lakechecks.rules.kinds.code import *  # noqa: F403
from dagster_lakechecks.rules.kinds.completeness import *  # noqa: F403
from dagster_lakechecks.rules.kinds.consistency import *  # noqa: F403
from dagster_lakechecks.rules.kinds.freshness import *  # noqa: F403
from dagster_lakechecks.rules.kinds.uniqueness import *  # noqa: F403
from dagster_lakechecks.rules.kinds.validity import *  # noqa: F403
from dagster_lakechecks.rules.kinds.volume import *  # noqa: F403

if not TYPE_CHECKING:
    __all__ = [*_constructors(), "from_dbt", "from_odcs"]
