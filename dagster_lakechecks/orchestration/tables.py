"""`lake_table`, and what an asset's definition says about its table."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Unpack

import dagster as dg

from dagster_lakechecks.catalog.credentials import refuse_variables
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.selection import Slice
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import CommitOptions, WriteArguments, WriteOptions, as_rules
from dagster_lakechecks.model.result import Report, to_json
from dagster_lakechecks.model.source import Partition
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.model.validation import require_known
from dagster_lakechecks.orchestration import functions, partitions
from dagster_lakechecks.rulebook import renaming
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.editing import declare
from dagster_lakechecks.rulebook.renaming import TableDeclaration

DBT_ID_KEY = "dagster_dbt/unique_id"
TABLE_KEY = "lakechecks/table"
COMMIT_OPTIONS = ("author", "message", "metadata", "dry_run", "waive")
WRITE_OPTIONS = tuple(f.name for f in fields(WriteOptions) if f.name not in ("partition", "origin"))
_PLACE_OPTIONS = (
    *("table", "schema", "partition_expr"),
    *("partitioned_checks", "backlog_check", "sealed"),
    *("renamed_from", "renamed_columns"),
)
_PADDING_KEY, _SHORTEST_FOLDED = "~padding", 1000


@typed
def lake_table(
    *,
    table: str | None = None,
    schema: str | None = None,
    partition_expr: str | Mapping[str, str] | None = None,
    partitioned_checks: bool = False,
    backlog_check: bool = False,
    sealed: bool = False,
    renamed_from: str | None = None,
    renamed_columns: Mapping[str, str] | None = None,
    author: str | None = None,
    message: str | None = None,
    metadata: Mapping[str, str] | None = None,
    dry_run: bool | None = None,
    waive: Mapping[str, str] | None = None,
    **options: Unpack[WriteArguments],
) -> dict[str, Any]:
    """Return asset metadata that says how the asset's table is written and checked.

    It is a plain dict, so you can add your own entries. The asset's `checks` are stored by its next
    load, which also drops those that it no longer declares. As the metadata of a `dg.Output`, it
    changes the options of that one load, but not the table, its partitions or its checks.

    Args:
        table: The table's name. By default it is the last part of the asset's key.
        schema: Its schema. By default the resource's, or else the part of the key before the last,
            or else `main`.
        partition_expr: The column or SQL expression that the asset's partitions slice by. For
            multi-partitions, a mapping with one for each dimension.
        partitioned_checks: Show check results for each partition, which Dagster calls a preview.
        backlog_check: Add the check `no_bad_rows_left`, which warns while rows of the table fail a
            check or wait in quarantine. It blocks nothing.
        sealed: Seal the table with its next load; see `Lake.seal`.
        renamed_from: The table's old name. The next run renames it.
        renamed_columns: A mapping from old column names to new. The next run renames them.
        author, message, metadata, waive: As for `Lake.write`.
        dry_run: Run the gate and roll back. The step then fails, so nothing downstream runs.
        **options: Those of `Lake.write`, such as `checks`, `mode` and `key`, except `partition`
            and `origin`. See `help(Lake.write)`.

    Example:
        @dg.asset(metadata=lake_table(mode="merge", key="id", checks=[rules.not_null("name")]))
        def customers() -> pa.Table:
            return pa.table({"id": [1, 2], "name": ["Ann", "Bo"]})
    """
    if "partition" in options:
        raise ConfigError(
            "lake_table takes no partition. Partition the asset, with partition_expr."
        )
    require_known(options, [*WRITE_OPTIONS, *COMMIT_OPTIONS, *_PLACE_OPTIONS], "lake_table")
    # One load's metadata may give a load_id and leave the mode to the asset.
    parsed = WriteOptions.parse(
        {"mode": "append", **options} if options.get("load_id") else options
    )
    names = partition_expr.values() if isinstance(partition_expr, Mapping) else [partition_expr]
    for option, name in [
        ("table", table),
        ("schema", schema),
        ("renamed_from", renamed_from),
        *(("partition_expr", n) for n in names),
    ]:
        if name is not None and not (type(name) is str and name):
            raise ConfigError(f"{option}={name!r} is not valid. Give a name as plain text.")
    if renamed_from is not None:
        TableName.parse(renamed_from)
    _require_one_way(renamed_columns or {})
    own = {
        **{name: getattr(parsed, name) for name, value in options.items() if value is not None},
        "checks": None if parsed.checks is None else list(map(functions.as_json, parsed.checks)),
        "table": table,
        "partitioned_checks": partitioned_checks or None,
        "backlog_check": backlog_check or None,
        "sealed": sealed or None,
        "renamed_from": renamed_from,
        "renamed_columns": renamed_columns or None,
        "author": author,
        "message": message,
        "metadata": metadata,
        "dry_run": dry_run,
        "waive": waive and CommitOptions(waive=waive).waive,
    }
    refuse_variables({**own, "checks": None})
    shared = {"schema": schema, "partition_expr": partition_expr}  # dagster-duckdb's own keys
    result: dict[str, Any] = json.loads(
        json.dumps(to_json({TABLE_KEY: folded(_given(own)), **_given(shared)}))
    )
    return result


def _require_one_way(columns: Mapping[str, str]) -> None:
    """Every run applies the renames, so a new name must not also be an old one."""
    olds = [*map(fold, columns)]
    for old, new in columns.items():
        if not (old and new) or olds.count(fold(old)) > 1:
            raise ConfigError(f"renamed_columns has {old!r}: {new!r}. Name each old column once.")
        if fold(new) != fold(old) and fold(new) in olds:
            raise ConfigError(
                f"renamed_columns has {new!r} as an old name and as a new one, so each run would "
                "rename again. Give each old name the one that its column has in the end."
            )


def folded(data: Mapping[str, Any]) -> dict[str, Any]:
    """JSON that Dagster's Overview puts behind a link. It prints any that is shorter in full."""
    missing = _SHORTEST_FOLDED - len(json.dumps(to_json(data), ensure_ascii=False))
    return {**data, _PADDING_KEY: " " * missing} if data and missing > 0 else dict(data)


def unfolded(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in data.items() if name != _PADDING_KEY}


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def plain(metadata: Mapping[str, Any], key: str) -> Any:
    """Dagster wraps the values of metadata in some places, and not in others."""
    value = metadata.get(key)
    return value.value if isinstance(value, dg.MetadataValue) else value


def options_of_one_load(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """What an output's `lake_table` changes. The checks were planned from the definition."""
    options = unfolded(plain(metadata, TABLE_KEY) or {})
    given = {*options, *metadata} if TABLE_KEY in metadata else set()
    if fixed := given & {*_PLACE_OPTIONS, "checks"}:
        raise ConfigError(
            f"{' and '.join(sorted(fixed))} can't change from load to load. Give it in the "
            "metadata of the asset, not of its output."
        )
    return options


def as_declared(book: Rulebook, declarations: Sequence[TableDeclaration]) -> Rulebook:
    """The rules as they will be once these tables have been renamed and loaded."""
    return declare(as_renamed(book, declarations), declarations)


def as_renamed(book: Rulebook, declarations: Iterable[TableDeclaration]) -> Rulebook:
    for declared in (declared for declared in declarations if declared.old_names):
        rename = declared.rename
        for table in dict.fromkeys([rename.table, rename.to]):
            book = renaming.foreseen(book, replace(rename, table=table), declared)
    return book


@dataclass(frozen=True)
class AssetTable:
    """The table of an asset, or of an op's output."""

    name: TableName
    key: dg.AssetKey | None
    options: Mapping[str, Any] = field(default_factory=dict)
    """Those of `lake_table`, over what else the definition tells."""
    partitions_def: dg.PartitionsDefinition[Any] | None = None
    partition_expr: str | Mapping[str, str] | None = None
    external: bool = False
    """These definitions only look at it, so they drop none of its rules."""
    own_schema: str | None = None
    """The schema that the asset itself names."""

    @classmethod
    def of_spec(cls, spec: dg.AssetSpec, default_schema: str | None) -> AssetTable:
        described = plain(spec.metadata, "dagster/column_schema")
        columns = described.columns if isinstance(described, dg.TableSchema) else []
        own = unfolded(plain(spec.metadata, TABLE_KEY) or {})
        options = {
            "description": spec.description,
            **own,
            "column_descriptions": {
                **{column.name: column.description for column in columns if column.description},
                **own.get("column_descriptions", {}),
            },
            "metadata": {
                **({"owner": ", ".join(spec.owners)} if spec.owners else {}),
                **own.get("metadata", {}),
            },
        }
        metadata = {**_as_dbt_names_it(spec.metadata), **spec.metadata}
        name = table_name(spec.key.path, metadata, default_schema)
        expression = plain(metadata, "partition_expr")
        own_schema = plain(metadata, "schema")
        return cls(name, spec.key, options, spec.partitions_def, expression, own_schema=own_schema)

    def in_schema(self, default_schema: str | None) -> TableName:
        """Its name under a resource with this `schema`."""
        metadata = {"schema": self.own_schema, TABLE_KEY: {"table": self.name.name}}
        return table_name(self.key.path if self.key else [self.name.name], metadata, default_schema)

    @property
    def declaration(self) -> TableDeclaration:
        """An asset's list is complete even when it has none, so that its old rules are dropped."""
        rules = tuple(map(functions.restored, as_rules(self.options.get("checks", ()))))
        own = TableDeclaration(
            self.name,
            rules,
            sealed=bool(self.options.get("sealed")),
            renamed_from=self.options.get("renamed_from"),
            renamed_columns=self.options.get("renamed_columns", {}),
        )
        if self.external:
            return own
        # With the table in it, deployments that share a lake by schema keep their own rules.
        owner = self.key.to_user_string() if self.key else renaming.NO_ASSET
        return replace(own, origin=f"{renaming.OF_DAGSTER}{owner}:{'.'.join(self.name.folded)}")

    def with_rules(self, gate: Gate) -> AssetTable:
        """With what the lake's resource declares for it too."""
        own, standing = self.declaration, gate.standing.get(self.name)
        sealed = own.sealed or (standing is not None and standing.sealed)
        rules = gate.rules(self.name, own.rules)
        old_names = standing.old_names if isinstance(standing, TableDeclaration) else {}
        options = {**self.options, **old_names, "checks": rules, "sealed": sealed}
        return replace(self, options=options)

    @property
    def checks_by_partition(self) -> bool:
        return bool(self.options.get("partitioned_checks")) and self.partitions_def is not None

    def run_checks(
        self, gate: Gate, names: Iterable[str], key: str | None, unless_clean_at: int | None = None
    ) -> Report:
        """Evaluate those of the named checks that are declared or stored, on one partition."""
        wanted, partition = set(map(fold, names)), None if key is None else self.slice([key])

        def select(book: Rulebook) -> list[Entry]:
            return [e for e in as_declared(book, [self.declaration]) if fold(e.name) in wanted]

        with gate.database.translating_errors(f"run the checks of {self.name}"):
            within = None if partition is None else Slice(self.name, partition)
            return gate.run_checks(select, within, unless_clean_at)

    def slice(self, keys: Sequence[str] | None) -> Partition | None:
        if keys is None or self.partitions_def is None:
            return None
        return partitions.slice_of(self.name, self.partitions_def, self.partition_expr, keys)


@dataclass(frozen=True)
class Output:
    """Rows on their way to a table."""

    table: AssetTable
    source: object
    partition_keys: Sequence[str] | None
    identity: str
    """What tells it from the run's other outputs, also when the run is executed again."""
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.table.partitions_def is not None and self.partition_keys is None:
            raise ConfigError(
                f"The asset of {self.table.name} is partitioned, and this run names no partition. "
                "Launch it for a partition or a range of them."
            )

    @cached_property
    def options(self) -> dict[str, Any]:
        options = {**self.table.options, **self.overrides}
        for name in ("metadata", "column_descriptions"):
            options[name] = {**self.table.options.get(name, {}), **self.overrides.get(name, {})}
        return options

    @cached_property
    def partition(self) -> Partition | None:
        return self.table.slice(self.partition_keys)


def _as_dbt_names_it(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The key of dagster-dbt's asset tells neither its model's schema nor its alias."""
    if DBT_ID_KEY not in metadata or not (relation := plain(metadata, "dagster/table_name")):
        return {}
    *_, schema, name = relation.split(".")
    return {"schema": schema, TABLE_KEY: {"table": name}}


def table_name(
    path: Sequence[str], metadata: Mapping[str, Any], default_schema: str | None
) -> TableName:
    """As dagster-duckdb names tables, except that the fallback schema is `main`."""
    *prefix, name = path
    schema = plain(metadata, "schema") or default_schema or (prefix[-1] if prefix else "main")
    return TableName.parse((schema, (plain(metadata, TABLE_KEY) or {}).get("table", name)))
