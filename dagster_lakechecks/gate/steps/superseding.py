"""Marking the quarantined rows that a later load has overtaken. They stay, and are not retried."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.float_files import past_statistics
from dagster_lakechecks.catalog.tables import Column, describe
from dagster_lakechecks.gate.effects import Summary, Written
from dagster_lakechecks.gate.steps import quarantine
from dagster_lakechecks.gate.steps.quarantine import SUPERSEDED, TABLE
from dagster_lakechecks.model.names import TableName, fold, quarantine_of
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.writing import Prepared, alterations
from dagster_lakechecks.writing.conversion import changed, convert
from dagster_lakechecks.writing.feed import is_newer
from dagster_lakechecks.writing.sqltypes import Type

_OWN, _OTHER = "_lakechecks_own", "_lakechecks_other"


def may_have_rows(so_far: Summary, table: TableName) -> bool:
    """It takes no query, so a table with no quarantine pays nothing."""
    return quarantine_of(table) in so_far.book.namespace.tables


def by_write(session: Session, so_far: Summary, prepared: Prepared) -> Iterator[Written]:
    """Before the write's own bad rows are set aside, which count as its rows here."""
    if prepared.replaces is None or not may_have_rows(so_far, prepared.table):
        return
    if not prepared.key:
        yield from by_slice(session, prepared.table, prepared.columns, prepared.replaces)
        return
    aside = _Aside.of(session, prepared.table)
    own, other = aside.values(prepared.sequence, _OWN), _plain(prepared.sequence)
    is_no_older = f"{is_newer(own, other)} IS NOT TRUE"
    yield from aside.mark(
        f"EXISTS (FROM {prepared.merged_keys()} AS {_OTHER} "
        f"WHERE {_equal(aside.values(prepared.key, _OWN), _plain(prepared.key))} AND {is_no_older})"
    )


def by_waiting_rows(session: Session, prepared: Prepared) -> Iterator[Written]:
    """A feed's bad row may arrive after a newer one that waits, and must not be retried over it."""
    aside = _Aside.of(session, prepared.table)
    keys, sequences = (
        [aside.values(columns, side) for side in (_OTHER, _OWN)]
        for columns in (prepared.key, prepared.sequence)
    )
    is_of_batch = _equal(aside.values(prepared.key, _OWN), _plain(prepared.key))
    yield from aside.mark(
        f"EXISTS (FROM {prepared.merged_keys()} AS {_OTHER} WHERE {is_of_batch}) AND "
        f"EXISTS (FROM (FROM {aside.name} WHERE {aside.waits}) AS {_OTHER} "
        f"WHERE {_equal(*keys)} AND {is_newer(*sequences)})"
    )


def by_slice(
    session: Session, table: TableName, columns: Sequence[Column], predicate: str
) -> Iterator[Written]:
    """`predicate` is over the bare `columns` of the table, and takes the slice that is replaced."""
    aside = _Aside.of(session, table)
    types = {fold(column.name): column.type for column in aside.columns}
    unlike = [column for column in columns if types.get(fold(column.name)) != column.type]
    shadows = ", ".join(
        f"{value} AS {identifier(column.name)}"
        for column, value in zip(unlike, aside.values(unlike, _OWN), strict=True)
    )
    around = "(SELECT {} FROM (SELECT {}))" if unlike and predicate != "true" else "{}"
    # A bad row on which a partition's expression raises lies in no slice. TRY takes no subquery.
    condition = around.format(f"TRY({predicate})", shadows)
    try:
        describe(session, f"(FROM {aside.name} AS {_OWN} WHERE {condition})")
    except duckdb.BinderException:
        condition = around.format(predicate, shadows)
    yield from aside.mark(condition)


@dataclass(frozen=True)
class _Aside:
    """A table's quarantine, whose columns may lag behind the table's, or have become text."""

    session: Session
    table: TableName
    name: str
    columns: tuple[Column, ...]

    @staticmethod
    def of(session: Session, table: TableName) -> "_Aside":
        name = session.table(quarantine_of(table))
        return _Aside(session, table, name, describe(session, name))

    @property
    def waits(self) -> str:
        return quarantine.is_waiting(self.table, self.columns)

    def values(self, wanted: Sequence[Column], alias: str) -> list[str]:
        """A row's values in the table's types. One that is missing, or would change, is NULL."""
        return [past_statistics(self._value(column, alias), column.type) for column in wanted]

    def mark(self, condition: str) -> Iterator[Written]:
        """Nothing is written, or altered, where no waiting row meets the condition."""
        session, aside = self.session, quarantine_of(self.table)
        rows, where = f"{self.name} AS {_OWN}", f"WHERE {self.waits} AND {condition}"
        is_ours = self._column(TABLE) is not None
        if not (is_ours and session.execute(f"SELECT 1 FROM {rows} {where} LIMIT 1")):
            return
        if self._column(SUPERSEDED) is None:
            alterations.alter(
                session, aside, f"ALTER TABLE {self.name} ADD {SUPERSEDED} TIMESTAMPTZ"
            )
            alterations.note_altered(session, aside)
        alterations.require_writable(session, aside)
        session.execute(f"UPDATE {rows} SET {SUPERSEDED} = now() {where}")
        yield Written.aside(aside)

    def _column(self, name: str) -> Column | None:
        return next((column for column in self.columns if fold(column.name) == fold(name)), None)

    def _value(self, wanted: Column, alias: str) -> str:
        if (held := self._column(wanted.name)) is None:
            return f"CAST(NULL AS {wanted.type})"
        value = f"{alias}.{identifier(held.name)}"
        source, target = (Type.parse(self.session, column.type) for column in (held, wanted))
        lost, converted = (
            changed(value, source, target, spelled=True),
            convert(value, source, target),
        )
        return f"(CASE WHEN ({lost}) IS NOT TRUE THEN {converted} END)" if lost else converted


def _plain(columns: Sequence[Column]) -> list[str]:
    return [f"{_OTHER}.{identifier(column.name)}" for column in columns]


def _equal(these: Sequence[str], those: Sequence[str]) -> str:
    return " AND ".join(f"{this} = {that}" for this, that in zip(these, those, strict=True))
