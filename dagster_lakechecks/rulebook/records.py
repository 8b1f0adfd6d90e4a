"""The table `_lakechecks.rules`: what a view can't hold. See docs/reference/formats.md."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from dagster_lakechecks.catalog.database import Session, unique_name
from dagster_lakechecks.catalog.tables import ensure_schema
from dagster_lakechecks.model.errors import InvalidRule, LakeChecksError
from dagster_lakechecks.model.memo import Memo
from dagster_lakechecks.model.names import INTERNAL_SCHEMA, TableName, fold
from dagster_lakechecks.model.policy import Policy
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.stamp import dumps
from dagster_lakechecks.rules.kinds._kind import KINDS, Kind
from dagster_lakechecks.rules.kinds._paths import Path, Paths
from dagster_lakechecks.sql.quoting import identifier, identifiers, require_storable

RULES_TABLE = TableName(INTERNAL_SCHEMA, "rules")
FORMAT = 1

_COLUMNS = {
    **dict.fromkeys(("name", "format", "kind", "spec", "fingerprint", "view_sql"), "VARCHAR"),
    **dict.fromkeys(("owner", "gates", "severity", "action", "tolerance"), "VARCHAR"),
    **dict.fromkeys(("reason", "dimension", "sample", "origin"), "VARCHAR"),
    **dict.fromkeys(("format", "sample"), "BIGINT"),
}


@dataclass(frozen=True)
class Record:
    name: str
    kind: str
    policy: Policy
    rule: Rule | None = None
    """As declared. `policy` is the one in force, which may have been set since."""
    owner: TableName | None = None
    gates: tuple[TableName, ...] | None = None
    origin: str | None = None
    fingerprint: str | None = None
    view_sql: str | None = None
    """Kept so that the view is still recognised if DuckDB's syntax trees change their form."""
    unsupported: str | None = None
    paths: Paths = ()
    """Those of the rule's names that meant fields of structs when it was declared."""
    checks_schema: str | None = None
    """Only in the `SCHEMA_ROW`."""


SCHEMA_ROW = Record("_checks_schema", "checks_schema", Policy())
"""Not a rule: it names the schema in which the lake keeps its checks."""


def read_records(session: Session, memo: Memo, only: str | None = None) -> dict[str, Record]:
    query = f"SELECT {identifiers(_COLUMNS)} FROM {session.table(RULES_TABLE)}"
    rows = session.execute(f"{query} WHERE name = ?", [only]) if only else session.execute(query)
    return {fold(record.name): record for record in (memo.of(_decode, row) for row in rows)}


def write_records(session: Session, remove: Sequence[str], add: Sequence[Record]) -> None:
    table = session.table(RULES_TABLE)
    ensure_schema(session, INTERNAL_SCHEMA)
    definition = ", ".join(f"{identifier(name)} {type_}" for name, type_ in _COLUMNS.items())
    session.execute(f"CREATE TABLE IF NOT EXISTS {table} ({definition})")
    if remove:
        session.execute(f"DELETE FROM {table} WHERE list_contains(?, name)", [list(remove)])
    if add:
        rows = unique_name("records")
        session.connection.register(rows, pa.Table.from_pylist([_encode(r) for r in add]))
        session.execute(f"INSERT INTO {table} BY NAME FROM {rows}")


def _encode(record: Record) -> dict[str, Any]:
    policy = record.policy
    tolerance = {"warn_above": policy.warn_above, "error_above": policy.error_above}
    spec = record.rule.to_json() if record.rule else {}
    spec |= {"schema": record.checks_schema} if record.checks_schema else {}
    row = {
        **{name: getattr(record, name) for name in ("name", "kind", "fingerprint", "view_sql")},
        **{name: getattr(policy, name) for name in ("severity", "reason", "dimension", "sample")},
        "format": FORMAT,
        "spec": dumps(spec | ({"paths": record.paths} if record.paths else {})),
        "owner": dumps(record.owner.to_json()) if record.owner else None,
        "gates": None if record.gates is None else dumps([t.to_json() for t in record.gates]),
        "action": policy.action,
        "tolerance": dumps(tolerance) if policy.has_tolerance else None,
        "origin": record.origin,
    }
    for column, value in row.items():
        if isinstance(value, str):
            require_storable(value, f"The {column} of the rule {record.name!r}", InvalidRule)
    return row


def _decode(values: tuple[Any, ...]) -> Record:
    row = dict(zip(_COLUMNS, values, strict=True))
    name, kind, owner = str(row["name"]), row["kind"], None
    try:
        owner = TableName.parse(json.loads(row["owner"])) if row["owner"] else None
        if (name, kind, row["format"]) == (SCHEMA_ROW.name, SCHEMA_ROW.kind, FORMAT):
            return replace(SCHEMA_ROW, checks_schema=str(json.loads(row["spec"])["schema"]))
        if row["format"] != FORMAT or kind not in KINDS:
            raise ValueError(kind)
        shared = {key: row[key] for key in ("severity", "action", "reason", "dimension", "sample")}
        gates = json.loads(row["gates"] or "null")
        spec = {} if kind == Kind.name else dict(json.loads(row["spec"]))
        paths = tuple(Path(*path) for path in spec.pop("paths", ()))
        return Record(
            name,
            kind,
            Policy(**shared, **json.loads(row["tolerance"] or "{}")),
            None if kind == Kind.name else Rule.from_json(spec),
            owner,
            None if gates is None else tuple(map(TableName.parse, gates)),
            row["origin"],
            row["fingerprint"],
            row["view_sql"],
            paths=paths,
        )
    except (LakeChecksError, KeyError, ValueError, TypeError):
        why = (
            f"It is stored as kind {kind!r} in format {row['format']}, which this release can't "
            "read. Upgrade dagster-lakechecks."
        )
        return Record(name, str(kind), Policy(), owner=owner, unsupported=why)
