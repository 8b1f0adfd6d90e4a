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
    """A DuckLake whose writes pass through its checks. It takes the options of `Lake`."""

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
        if sum(place is not None for place in (self.path, self.catalog, self.postgres)) != 1:
            raise ConfigError(
                "Give LakeResource exactly one of path (a folder for an embedded lake) and catalog "
                "(what follows 'ducklake:' in an ATTACH, or a Postgres)."
            )
        plain: dict[str, Any] = {k: v for k, v in self.severities.items() if type(v) is str}
        GateOptions(severities=plain)

    @classmethod
    def configure_at_launch(cls, **options: Any) -> Any:
        """A lake whose run config gives, or changes, some of its options."""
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
        """The lake, whose writes are gated. Relations that it gives outlive the block.

        In an asset, they carry its declared rules, its options, its partition and its run.
        """
        with opened(self) as gate:
            yield lake_over(body.for_this_step(gate, default_schema(self)))

    @contextmanager
    def gated_connection(self, **options: Any) -> Iterator[GatedConnection]:
        """`Lake.gated_connection`, carrying what the running asset declares. See docs/sql.md."""
        with self.get_lake() as lake, lake.gated_connection(**options) as connection:
            yield connection

    @contextmanager
    def get_connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection with the lake current. Its writes are gated only with `gate_connections`.

        It stays open for as long as a relation needs it, so that an asset can return one.
        """
        if not self.gate_connections:
            with opened(self) as gate, body.warning_of_ungated_writes(gate, default_schema(self)):
                yield lake_over(gate).connection()
        # A block within a block must see the outer one's rows, and would wait for its lock.
        elif (key := (threading.get_ident(), repr(dict(self)))) in _open_blocks:
            yield cast("duckdb.DuckDBPyConnection", _open_blocks[key].cursor())
        else:
            with self.gated_connection() as _open_blocks[key]:
                try:
                    yield cast("duckdb.DuckDBPyConnection", _open_blocks[key])
                finally:
                    del _open_blocks[key]

    def write_assets(
        self,
        context: dg.AssetExecutionContext,
        sources: Mapping[Any, object],
        **options: Any,
    ) -> list[dg.MaterializeResult[Any]]:
        """Write the tables of a `multi_asset` in one gated commit: all of them, or none.

        `sources` gives the rows for each asset key. `options` are those of `lake_table`, and hold
        for all the tables in this load. Yield the results from the asset.
        """
        with opened(self) as gate:
            return multi_asset.write(gate, default_schema(self), context, sources, options)

    def stream_dbt(self, invocation: Any, events: Iterable[Any] | None = None) -> Iterator[Any]:
        """dagster-dbt's events, with the gate's results on each model's asset. See docs/dbt.md.

        Args:
            invocation: What `DbtCliResource.cli` returned.
            events: Its events, if they are more than `invocation.stream()`.

        Example:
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
            yield replace(
                gate,
                deployed=deployed.declarations_of(gate, resource, lambda each: each._standing()),
            )


def default_schema(resource: LakeResource) -> str | None:
    schema: str | None = reveal(resource.schema_)
    return schema
