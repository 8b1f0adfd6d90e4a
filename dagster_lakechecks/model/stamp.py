"""The stamp: what a gated commit records in its `commit_extra_info`.

See docs/reference/formats.md.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from types import NoneType
from typing import Any, NamedTuple

from dagster_lakechecks.model.errors import InvalidData
from dagster_lakechecks.model.limits import MAX_STAMP_BYTES
from dagster_lakechecks.model.names import TableName
from dagster_lakechecks.model.result import CheckResult, PartitionSize, Report, TableWrite

FORMAT = 1

_CHECK_FIELDS = ("status", "severity", "action", "scope", "n_fail", "n_new", "method")
_OPTIONAL_CHECK_FIELDS = ("n_checked", "value", "why_full", "waiver")
_CHECK_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("status", "severity", "action", "scope", "method"), (str,)),
    **dict.fromkeys(("n_fail", "n_new", "n_checked"), (int, NoneType)),
    "n_quarantined": (int,),
    "value": (int, float, NoneType),
    **dict.fromkeys(("why_full", "waiver"), (str, NoneType)),
}
_OPTIONAL_WRITE_FIELDS = (
    *("rows_removed", "rows_quarantined", "rows_left_out"),
    *("load_id", "business_date", "digest", "is_batch"),
)
_MOST_SIZES = 1000
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


class Guarded(NamedTuple):
    """A table, view or macro that no unstamped commit may change, for a sealed table's sake."""

    sealed: TableName
    name: TableName


@dataclass(frozen=True)
class Sealing:
    """What a commit did to the lake's seals."""

    sealed: tuple[TableName, ...] = ()
    unsealed: tuple[TableName, ...] = ()
    guards: frozenset[Guarded] | None = None
    """All of the lake's, where they have changed. The catalog's trigger copies them."""

    def to_json(self) -> dict[str, Any]:
        tables = {"sealed": self.sealed, "unsealed": self.unsealed}
        parts: dict[str, Any] = {
            k: [t.to_json() for t in each] for k, each in tables.items() if each
        }
        if self.guards is not None:
            parts["guards"] = sorted([*g.sealed.folded, *g.name.folded] for g in self.guards)
        return parts


@dataclass(frozen=True)
class Stamp:
    """The outcome of the gate, as stored. Its report holds no samples, labels or SQL."""

    base_snapshot: int
    report: Report
    status: str
    writes: tuple[TableWrite, ...] = ()
    commit_id: str | None = None
    """A random id, by which a commit whose answer was lost is found."""
    engine: str | None = None
    """The DuckDB version and settings under which the counts hold."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    required: Mapping[str, Any] = field(default_factory=dict)
    """What the lake demanded of this load: `checks`, `metadata`, `strict`."""
    dagster: Mapping[str, Any] | None = None
    sealing: Sealing = Sealing()

    def encode(self) -> str:
        optional = {
            name: getattr(self, name)
            for name in ("commit_id", "engine", "metadata", "required", "dagster")
        }
        document = {
            "checks_failed": [
                {"check": result.name, "n_fail": result.n_fail}
                for result in self.report
                if result.n_fail
            ],
            "lakechecks": {
                "format": FORMAT,
                "status": self.status,
                "base_snapshot": self.base_snapshot,
                "writes": [_encode_write(write) for write in self.writes],
                "lists_partitions": True,
                "checks": [_encode_check(result) for result in self.report],
                **{name: value for name, value in optional.items() if value},
                **self.sealing.to_json(),
            },
        }
        text = dumps(document)
        if len(text) > MAX_STAMP_BYTES:
            raise InvalidData(
                f"The stamp of this commit would take {len(text):,} bytes, and the limit is "
                f"{MAX_STAMP_BYTES:,}. Write fewer tables in one commit, or give less metadata."
            )
        return text

    @classmethod
    def decode(cls, extra_info: str | None) -> Stamp | None:
        """The stamp in a commit's text. None for another client's text, or a newer format."""
        try:
            body = json.loads(extra_info or "")["lakechecks"]
            if body["format"] != FORMAT:
                return None
            base = _typed(body["base_snapshot"], int)
            tables: dict[tuple[str, ...], TableName] = {}
            return cls(
                base_snapshot=base,
                report=Report(tuple(_decode_check(c, tables) for c in body["checks"]), base),
                status=_typed(body["status"], str),
                writes=tuple(_decode_write(w, "lists_partitions" in body) for w in body["writes"]),
                commit_id=body.get("commit_id"),
                engine=body.get("engine"),
                metadata=_typed(body.get("metadata", {}), dict),
                required=_typed(body.get("required", {}), dict),
                dagster=_typed(body.get("dagster"), dict, NoneType),
                sealing=Sealing(
                    tuple(map(_decode_table, body.get("sealed", ()))),
                    tuple(map(_decode_table, body.get("unsealed", ()))),
                ),
            )
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return None


def dumps(document: Any) -> str:
    """JSON with no `{` inside a string, where DuckLake would take it for a placeholder."""
    text = json.dumps(document, separators=(",", ":"), allow_nan=False)
    return _JSON_STRING.sub(lambda string: string[0].replace("{", "\\u007b"), text)


def _typed(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(value)
    return value


def _encode_check(result: CheckResult) -> dict[str, Any]:
    optional = {name: getattr(result, name) for name in _OPTIONAL_CHECK_FIELDS}
    optional["n_quarantined"] = result.n_quarantined or None
    optional["table"] = result.table.to_json() if result.table else None
    return {
        "check": result.name,
        **{name: getattr(result, name) for name in _CHECK_FIELDS},
        "rule": result.fingerprint,
        **{name: value for name, value in optional.items() if value is not None},
    }


def _decode_check(
    entry: Mapping[str, Any], tables: dict[tuple[str, ...], TableName]
) -> CheckResult:
    """A history has many thousands of these, so those of one table share its name."""
    fields = {name: value for name, value in entry.items() if name in _CHECK_TYPES}
    for name, value in fields.items():
        if type(value) not in _CHECK_TYPES[name]:
            raise TypeError(name)
    if "table" in entry:
        if (key := tuple(entry["table"])) not in tables:
            tables[key] = _decode_table(entry["table"])
        fields["table"] = tables[key]
    return CheckResult(_typed(entry["check"], str), fingerprint=entry.get("rule"), **fields)


def _encode_write(write: TableWrite) -> dict[str, Any]:
    return {
        "table": write.table.to_json(),
        "table_id": write.table_id,
        "mode": write.mode,
        "rows": write.rows,
        **{
            name: value
            for name in (*_OPTIONAL_WRITE_FIELDS, "schema_changes")
            if (value := getattr(write, name))
        },
        **({"partitions": write.partitions[-_MOST_SIZES:]} if write.partitions else {}),
    }


def _decode_write(entry: Mapping[str, Any], is_sized: bool) -> TableWrite:
    for count in ("rows_removed", "rows_quarantined", "rows_left_out"):
        _typed(entry.get(count, 0), int)
    return TableWrite(
        table=_decode_table(entry["table"]),
        mode=_typed(entry["mode"], str),
        rows=_typed(entry["rows"], int),
        table_id=entry.get("table_id"),
        schema_changes=tuple(entry.get("schema_changes", ())),
        partitions=tuple(map(_decode_size, entry.get("partitions", ()))) if is_sized else None,
        **{name: entry[name] for name in _OPTIONAL_WRITE_FIELDS if name in entry},
    )


def _decode_size(entry: Any) -> PartitionSize:
    rows, series, start = _typed(entry, list)
    if start is not None:
        datetime.fromisoformat(start)
    return PartitionSize(_typed(rows, int), _typed(series, str), start)


def _decode_table(pair: Any) -> TableName:
    schema, name = _typed(pair, list)
    return TableName(_typed(schema, str), _typed(name, str))
