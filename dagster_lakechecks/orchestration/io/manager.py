"""`LakeIOManager`: outputs go through the gate, and inputs come from the lake."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import dagster as dg
import duckdb
import pydantic

from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.model.errors import ConfigError, InvalidData
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.typed import require_type
from dagster_lakechecks.model.validation import as_names, did_you_mean, require_known
from dagster_lakechecks.orchestration import dagster_internals
from dagster_lakechecks.orchestration.checks.evaluations import SNAPSHOT_KEY
from dagster_lakechecks.orchestration.io import body, inputs, loads, slices
from dagster_lakechecks.orchestration.io.summaries import SUMMARY_KEY
from dagster_lakechecks.orchestration.resource import (
    LakeResource,
    default_schema,
    naming_bad_options,
    opened,
)
from dagster_lakechecks.orchestration.run_config import as_launched
from dagster_lakechecks.orchestration.tables import (
    TABLE_KEY,
    AssetTable,
    Output,
    options_of_one_load,
    plain,
    table_name,
)
from dagster_lakechecks.sql.quoting import identifiers

_connection_of_step: weakref.WeakValueDictionary[Any, duckdb.DuckDBPyConnection] = (
    weakref.WeakValueDictionary()
)


class LakeIOManager(dg.ConfigurableIOManager):
    """Writes each asset to a lake through the gate, and loads inputs from it.

    An asset returns any source that `Lake.write` takes, and `lake_table` says how it is written. A
    rejected load fails the step with no retry, so nothing downstream runs.

    An input's annotation chooses its type: `pa.Table`, `pa.RecordBatchReader`, `pd.DataFrame`,
    `pl.DataFrame`, `pl.LazyFrame` or `duckdb.DuckDBPyRelation`. The metadata of its `dg.AssetIn`
    may give the `columns` to load, and `pinned` in place of `pin_inputs`.

    Args:

        lake: The `LakeResource`.
        default_input: The type of an input with no annotation: "arrow" (the default), "pandas",
            "polars" or "duckdb".
        pin_inputs: Read each input at the snapshot of its materialization, not at the latest.

    Example:

        @dg.asset(metadata=lake_table(checks=[rules.unique("id")]))
        def customers() -> pa.Table:
            return pa.table({"id": [1, 2]})

        io_manager = LakeIOManager(lake=LakeResource(path="lake"))
        dg.materialize([customers], resources={"io_manager": io_manager})
    """

    lake: dg.ResourceDependency[LakeResource]
    default_input: Literal["arrow", "pandas", "polars", "duckdb"] = "arrow"
    pin_inputs: bool = False

    _launched: LakeResource | None = pydantic.PrivateAttr(default=None)

    def __init__(self, **options: Any) -> None:
        if "schema" in options:
            raise ConfigError("Set schema on the LakeResource, so that the checks find it too.")
        require_known(options, type(self).model_fields, "LakeIOManager")
        if not dagster_internals.is_resource(options.get("lake")):
            raise ConfigError("LakeIOManager needs its lake. Give lake=LakeResource(…).")
        with naming_bad_options("LakeIOManager"):
            super().__init__(**options)

    def handle_output(self, context: dg.OutputContext, obj: object) -> None:
        step = dagster_internals.current_step()
        table = self._table(context, context)
        if obj is None:
            raise InvalidData(
                f"The output for {table.name} is None. Return its rows; or, if the asset writes "
                "for itself, annotate it with `-> None`."
            )
        keys = context.asset_partition_keys if context.has_asset_partitions else None
        identity = table.key.to_user_string() if table.key else _output_identity(context)
        overrides = options_of_one_load(context.output_metadata)
        output = Output(table, obj, keys, identity, overrides)
        with opened(self._launched_lake()) as gate:
            output = replace(output, table=table.with_rules(gate))
            commit, (metadata,) = loads.load(gate, [output])
        if step and table.key:
            dagster_internals.set_data_version(step, table.key, str(commit.snapshot_id))
            loads.merge_with_body_commits(step, table.key, metadata)
        # The asset may override Dagster's standard entries and the summary, but no others.
        given = context.output_metadata
        own = {name for name in given if name.startswith("dagster/") or name == SUMMARY_KEY}
        context.add_output_metadata({k: v for k, v in metadata.items() if k not in own})

    def load_input(self, context: dg.InputContext) -> object:
        table = self._table(context, context.upstream_output)
        annotation = dagster_internals.annotation(context)
        reader = (
            inputs.DEFAULT_READERS[self.default_input]
            if annotation is Any
            else inputs.reader_for(annotation, table.name)
        )
        keys = context.asset_partition_keys if context.has_asset_partitions else None
        metadata = context.definition_metadata or {}
        pinned = self.pin_inputs if "pinned" not in metadata else plain(metadata, "pinned")
        require_type("pinned", pinned, bool | None)
        is_pinned = pinned and table.key and keys != []
        with opened(self._launched_lake()) as gate:
            body.before_input(gate, default_schema(self._launched_lake()), table.key)
            snapshot = _materialized_at(gate, context, keys) if is_pinned else None
            rows = slices.table_at(gate.database, table.name, table.slice(keys), snapshot)
            if rows is None:
                if keys == [] and reader in inputs.NOTHING:
                    return inputs.NOTHING[reader]()
                raise ConfigError(f"The lake has no table {table.name}. Materialize it first.")
            select = _select(table.name, rows, plain(metadata, "columns"))
            kept = gate.shared()  # a lazy input is read after this block
            query = inputs.InputQuery(
                table.name, select, partial(_connect, kept), partial(_step_connection, kept)
            )
            with gate.database.translating_errors(f"read {table.name}"):
                return reader(query)

    def _launched_lake(self) -> LakeResource:
        """It is kept, so that the lake stays open for the run."""
        if (step := dagster_internals.current_step()) is None:
            return self.lake
        if self._launched is None:
            self._launched = as_launched(self.lake, step)
        return self._launched

    def _table(
        self, context: dg.InputContext | dg.OutputContext, output: dg.OutputContext | None
    ) -> AssetTable:
        metadata = (output.definition_metadata if output else None) or {}
        schema = default_schema(self._launched_lake())
        if context.has_asset_key:
            return AssetTable.of_spec(dagster_internals.spec_of(context, metadata), schema)
        if output is None:
            raise ConfigError("This input comes from no asset and no output, so it has no table.")
        name = table_name([plain(metadata, "table") or output.name], metadata, schema)
        return AssetTable(name, None, plain(metadata, TABLE_KEY) or {})


def _output_identity(context: dg.OutputContext) -> str:
    if dagster_internals.current_step() is None:
        return ""
    return ":".join(filter(None, (context.step_key, context.name, context.mapping_key)))


def _select(table: TableName, rows: slices.TableAt, wanted: object) -> str:
    names = {fold(column.name): column.name for column in rows.columns}
    columns = as_names("columns", wanted) if wanted else ()
    for name in columns:
        if fold(name) not in names:
            hint = did_you_mean(name, names.values()) or f" It has: {', '.join(names.values())}."
            raise ConfigError(f"The input asks for a column {name!r} that {table} lacks.{hint}")
    return f"SELECT {identifiers(columns) or '*'} FROM {rows.source}{rows.where}"


def _connect(gate: Gate) -> duckdb.DuckDBPyConnection:
    """In UTC unless the lake's settings name a zone, so that every machine reads the same."""
    with gate.database.translating_errors("connect"):
        connection = gate.database.user_connection()
    if "timezone" not in map(str.lower, gate.database.config.settings):
        connection.execute("SET SESSION TimeZone = 'UTC'")
    return connection


def _step_connection(gate: Gate) -> duckdb.DuckDBPyConnection:
    step = dagster_internals.current_step()
    config = gate.database.config
    key = (id(step), step and step.run.run_id, config.target, repr(config), str(config))
    if step is None or (connection := _connection_of_step.get(key)) is None:
        connection = _connection_of_step[key] = _connect(gate)
    return connection


def _materialized_at(
    gate: Gate, context: dg.InputContext, keys: Sequence[str] | None
) -> int | None:
    """The snapshot of this run's materialization, or else of the latest."""
    instance, step = dagster_internals.input_instance(context), dagster_internals.current_step()
    wanted = dg.AssetRecordsFilter(context.asset_key, asset_partitions=keys)
    records = list(instance.fetch_materializations(wanted, limit=len(keys or [None])).records)
    if step:
        own = dagster_internals.materializations_of_run(
            instance, step.run.run_id, context.asset_key
        )
        if own and set(keys or ()) <= {record.partition_key for record in own}:
            records = own
    events = [record.asset_materialization for record in records]
    found = [plain(event.metadata, SNAPSHOT_KEY) for event in events if event]
    if found and all(type(snapshot) is int for snapshot in found):
        newest = max(filter(None, events), key=lambda event: plain(event.metadata, SNAPSHOT_KEY))
        if not _is_of_other_lake(gate, newest):
            return int(max(found))
    name = context.asset_key.to_user_string()
    context.log.warning(
        f"The last materialization of {name} names no snapshot of this lake, so the latest is read."
    )
    return None


def _is_of_other_lake(gate: Gate, event: dg.AssetMaterialization) -> bool:
    """Run config may have sent that run elsewhere. An expired snapshot is refused later."""
    snapshot, time = plain(event.metadata, SNAPSHOT_KEY), plain(event.metadata, slices.TIME_KEY)
    if time is None:
        return False
    if (here := slices.time_of(gate.database, snapshot)) is None:
        return bool(snapshot > gate.database.metadata.latest())
    return bool(here.value != time)
