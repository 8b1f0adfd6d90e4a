"""Data checks that live in a DuckLake, run inside every write, and show in Dagster.

You declare *rules* about a table, and the lake stores them as *checks*. A *load* is one
transaction, which brings a *batch* of rows. The *gate* runs the checks before the commit. If a
blocking one fails, the load is rolled back and no reader sees its rows. Otherwise the results are
recorded on the commit, as its *stamp*.

Where to start, each with `help()`:

    rules           the built-in rules, and their options
    Lake            write, check and audit a lake from a script or a notebook
    lake_table      declare an asset's rules, and how it is written
    LakeIOManager   write assets through the gate, to the lake of a LakeResource
    build_*         asset checks, sensors, jobs and schedules for Dagster
    LakeComponent   the same from YAML, in a `dg` project
    testing         a throwaway lake for your tests, in `dagster_lakechecks.testing`

The command is `lakechecks --help`. The examples leave out their imports: `pa` is pyarrow, `pd` is
pandas and `dg` is dagster. Their `lake` and `orders` are those of the example in `help(Lake)`.
Each name is imported on first use, so scripts and the command don't pay for Dagster.

Example:
    lake = Lake("shop")
    lake.write("orders", pa.table({"id": [1, 2]}), checks=[rules.unique("id")])
    try:
        lake.write("orders", pa.table({"id": [2]}), mode="append")
    except ChecksFailed as error:
        assert error.report["orders__id__unique"].n_fail == 1
    assert len(lake.sql("FROM orders")) == 2
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
