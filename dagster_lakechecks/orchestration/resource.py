"""`LakeResource`: a lake as Dagster config."""

import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

import dagster as dg
import duckdb
import pydantic

from dagster_lakechecks.gate.connection.face import GatedConnection
from dagster_lakechecks.gate.gate import Gate, LakeOptions
from dagster_lakechecks.lake import Lake, lake_over
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.options import GateOptions
from dagster_lakechecks.model.validation import require_known
from dagster_lakechecks.orchestration import deployed
from dagster_lakechecks.orchestration.config import (
    PLACES,
    OptionsAsConfig,
    as_config,
    as_run_config,
    lake_options,
)
from dagster_lakechecks.orchestration.credentials import reveal
from dagster_lakechecks.orchestration.dagster_internals import ThirdPartyResource
from dagster_lakechecks.orchestration.io import body, dbt_runs, multi_asset
from dagster_lakechecks.orchestration.logs import forwarding_logs
from dagster_lakechecks.rulebook.editing import Declaration

# Dagster sets a resource up again for each resource that nests it. They all share one open lake.
_open_in_runs: weakref.WeakValueDictionary[tuple[str, str], Gate] = weakref.WeakValueDictionary()
_open_blocks: dict[tuple[int, str], GatedConnection] = {}


class LakeResource(ThirdPartyResource, OptionsAsConfig):  # type: ignore[misc,valid-type]
    """A lake as a Dagster resource. Give it to `LakeIOManager`, or use it in an asset's body.

    It is a `DuckDBResource`, so it can stand in for one. Run config replaces all of its options.

    Args:

        **options: Those of `Lake`; see `help(Lake)`. Text options take a `dg.EnvVar`.
        gate_connections: Make `get_connection` return a gated connection.
        connection_config: dagster-duckdb's name for `settings`.
        postgres: In run config and YAML, the fields of `catalog=Postgres(…)`.

    Example:

        resource = LakeResource(path="lake", strict=True)
        defs = dg.Definitions(
            resources={"lake": resource, "io_manager": LakeIOManager(lake=resource)}
        )
    """

    database: str = pydantic.Field(default=":memory:", description="Unused. See path and catalog.")
    gate_connections: bool = pydantic.Field(
        default=False, description="Whether get_connection() is gated_connection()."
    )

    _run_id: str | None = pydantic.PrivateAttr(default=None)
    _gate: Gate | None = pydantic.PrivateAttr(default=None)

    def __init__(self, **options: Any) -> None:
        with naming_bad_options("LakeResource"):
            super().__init__(**self._as_config(options))
        if self.database != ":memory:":
            raise ConfigError("LakeResource takes no database. Give path, a folder, or catalog.")
        if sum(getattr(self, place) is not None for place in PLACES) != 1:
            raise ConfigError(
                "Give LakeResource exactly one of path (a folder for an embedded lake) and catalog "
                "(what follows 'ducklake:' in an ATTACH, or a Postgres)."
            )
        plain: dict[str, Any] = {k: v for k, v in self.severities.items() if type(v) is str}
        GateOptions(severities=plain)

    @classmethod
    def configure_at_launch(cls, **options: Any) -> Any:
        """Make a resource whose run config gives, or changes, some of its options.

        Args:
            **options: Those of `LakeResource`. They hold unless the run config changes them.

        Example:
            defs = dg.Definitions(resources={"lake": LakeResource.configure_at_launch(strict=True)})
        """
        with naming_bad_options("LakeResource"):
            return super().configure_at_launch(**as_run_config(cls._as_config(options)))

    @classmethod
    def _as_config(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        require_known(options, known, "LakeResource")
        return as_config(options)

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        self._run_id = context.run.run_id if context.run else None

    @contextmanager
    def get_lake(self) -> Iterator[Lake]:
        """Open the `Lake` for a `with` block. Relations that it returns outlive the block.

        In an asset, a write of the asset's table carries its rules, its options and its partition.

        Example:
            @dg.asset(metadata=lake_table(checks=[rules.unique("id")]))
            def customers(lake: LakeResource) -> None:
                with lake.get_lake() as opened:
                    opened.write("customers", pa.table({"id": [1, 2]}))

            dg.materialize([customers], resources={"lake": LakeResource(path="lake")})
        """
        with opened(self) as gate:
            yield lake_over(body.for_this_step(gate, default_schema(self)))

    @contextmanager
    def gated_connection(self, **options: Any) -> Iterator[GatedConnection]:
        """Open a DuckDB connection whose `with` block is one gated transaction.

        In an asset, a write of the asset's table carries its rules, its options and its partition.

        Args:
            **options: Those of `Lake.gated_connection`.

        Example:
            @dg.asset(metadata=lake_table(checks=[rules.unique("id")]))
            def big(lake: LakeResource) -> None:
                with lake.gated_connection() as con:
                    con.execute("CREATE OR REPLACE TABLE big AS FROM orders WHERE amount > 30")

            dg.materialize([big], resources={"lake": LakeResource(path="lake")})
        """
        with self.get_lake() as lake, lake.gated_connection(**options) as connection:
            yield connection

    @contextmanager
    def get_connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Open a DuckDB connection for a `with` block, as dagster-duckdb does.

        Its writes are gated only if the resource has `gate_connections=True`. It stays open for as
        long as a relation needs it, so that an asset can return one.

        Example:
            with LakeResource(path="lake").get_connection() as con:
                assert con.sql("SELECT count(*) FROM orders").fetchone() == (2,)
        """
        if not self.gate_connections:
            with opened(self) as gate, body.warning_of_ungated_writes(gate, default_schema(self)):
                yield lake_over(gate).connection()
        # A block within a block must see the outer one's rows, and would wait for its lock.
        elif (key := (threading.get_ident(), repr(dict(self)))) in _open_blocks:
            yield cast("duckdb.DuckDBPyConnection", _open_blocks[key].cursor())
        else:
            with self.gated_connection() as connection:
                _open_blocks[key] = connection
                try:
                    yield cast("duckdb.DuckDBPyConnection", connection)
                finally:
                    del _open_blocks[key]

    def write_assets(
        self,
        context: dg.AssetExecutionContext,
        sources: Mapping[Any, object],
        **options: Any,
    ) -> list[dg.MaterializeResult[Any]]:
        """Write the tables of a `multi_asset` in one gated commit: all of them, or none.

        Each is written as its own `lake_table` says, upstream tables first. Assets that the run did
        not select are left out.

        Args:
            context: The asset's context.
            sources: The rows for each asset key, in any form that `Lake.write` takes.
            **options: Options of `lake_table` for this load, which hold for all the tables. They
                can't change a table's name, partitions or checks.

        Returns:
            A result for each asset, for you to yield.

        Example:
            @dg.multi_asset(specs=[dg.AssetSpec("invoices"), dg.AssetSpec("lines")])
            def billing(context: dg.AssetExecutionContext, lake: LakeResource):
                sources = {"invoices": pa.table({"id": [1]}), "lines": pa.table({"invoice": [1]})}
                yield from lake.write_assets(context, sources, message="Bill January")

            dg.materialize([billing], resources={"lake": LakeResource(path="lake")})
        """
        with opened(self) as gate:
            return multi_asset.write(gate, default_schema(self), context, sources, options)

    def stream_dbt(self, invocation: Any, events: Iterable[Any] | None = None) -> Iterator[Any]:
        """Yield dagster-dbt's events, with the gate's results on each model's asset.

        The dbt profile must list the plugin `dagster_lakechecks.dbt`, which gates the models.

        Args:
            invocation: What `DbtCliResource.cli` returned.
            events: Its events, if they are more than `invocation.stream()`.

        Example:
            @dbt_assets(manifest="target/manifest.json")
            def models(context: dg.AssetExecutionContext, dbt: DbtCliResource, lake: LakeResource):
                yield from lake.stream_dbt(dbt.cli(["build"], context=context))
        """
        events = invocation.stream() if events is None else events
        return dbt_runs.stream(partial(opened, self), invocation.target_path, events)

    def _standing(self) -> list[Declaration]:
        """Where a subclass can add rules to what the definitions say of a table."""
        return []


@contextmanager
def naming_bad_options(holder: str) -> Iterator[None]:
    try:
        yield
    except pydantic.ValidationError as error:  # its own text would quote a password
        problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise ConfigError(f"{holder} has a bad option. {'; '.join(problems)}.") from None


@contextmanager
def opened(resource: LakeResource, *, only_to_read: bool = False) -> Iterator[Gate]:
    """With `only_to_read` no lake is created: where there is none, it raises `LakeNotFound`."""
    key = (resource._run_id or "", repr(dict(resource)))
    with forwarding_logs():
        if (gate := _open_in_runs.get(key)) is None:
            options = lake_options(resource)
            options["read_only"] = only_to_read or options["read_only"]
            gate = Gate.open(LakeOptions(**options), resource._standing())
        # While one process has a DuckDB file open, every other waits.
        if resource._run_id and not only_to_read and gate.database.config.backend != "duckdb":
            resource._gate = _open_in_runs[key] = gate
        with gate.shared() as gate:  # the name is reused, so that no other hold outlasts the block
            yield replace(gate, deployed=deployed.declarations_of(gate, resource))


def default_schema(resource: LakeResource) -> str | None:
    schema: str | None = reveal(resource.schema_)
    return schema
