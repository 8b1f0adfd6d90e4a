"""Deciding which columns a table has after a load, and of which types."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import duckdb

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import Column
from dagster_lakechecks.model.errors import ConfigError, InvalidData
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import WriteOptions
from dagster_lakechecks.rules.kinds._kind import kind_of
from dagster_lakechecks.sql import syntax, trees
from dagster_lakechecks.sql.quoting import identifier, require_storable
from dagster_lakechecks.writing.batch import Batch
from dagster_lakechecks.writing.conversion import changed, widens
from dagster_lakechecks.writing.layout import read_layout
from dagster_lakechecks.writing.messages import example, names
from dagster_lakechecks.writing.slices import partition_predicate
from dagster_lakechecks.writing.sources import require_names
from dagster_lakechecks.writing.sqltypes import FLOATS, SIGNED, UNSIGNED, UNSTORABLE, Type, any_leaf
from dagster_lakechecks.writing.values import Transfer

UNTYPED_COMMENT = "This column had no type and no values when it was first loaded."
"""Marks a column that may take the type of its first values."""

_STAND_INS = ("VARCHAR", "DOUBLE")
"""The usual types of a blank column."""

_FOLLOW = "on_schema_change='follow'"


@dataclass(frozen=True)
class Intake:
    """A batch, the table as it stands, and how the one is to go into the other."""

    session: Session
    table: TableName
    existing: tuple[Column, ...] | None
    batch: Batch
    options: WriteOptions

    def type_of(self, column: Column) -> Type:
        return Type.parse(self.session, column.type)

    @property
    def staying(self) -> str:
        """A predicate for the table's rows that the load does not clear."""
        if self.options.mode != "replace":
            return "true"
        if self.options.partition is None or self.existing is None:
            return "false"
        partition = self.options.partition
        return f"NOT {partition_predicate(self.session, self.table, self.existing, partition)}"

    def any_row(self, condition: str | None) -> bool:
        query = f"SELECT 1 FROM {self.session.table(self.table)} WHERE {condition} LIMIT 1"
        return condition is not None and bool(self.session.execute(query))

    def any_staying(self, condition: str | None) -> bool:
        return self.any_row(condition and f"{self.staying} AND ({condition})")


@dataclass(frozen=True)
class SchemaPlan:
    columns: tuple[Column, ...]
    transfers: Mapping[str, Transfer]
    """By folded name, for each column that the batch has."""
    added: tuple[Column, ...] = ()
    dropped: tuple[Column, ...] = ()
    retyped: tuple[tuple[Column, Column], ...] = ()

    @property
    def changes(self) -> tuple[str, ...]:
        return (
            *(f"added column {column.name} {column.type}" for column in self.added),
            *(f"dropped column {column.name}" for column in self.dropped),
            *(f"changed column {a.name} from {a.type} to {b.type}" for a, b in self.retyped),
        )


def plan_schema(load: Intake) -> SchemaPlan:
    given = _offered(load)
    declared = _contract(load, given)
    columns, dropped, retyped = [], [], []
    for old in load.existing or ():
        if (name := fold(old.name)) in given:
            new = replace(old, type=_settle_type(load, old, given[name], declared.get(name)))
            columns.append(new)
            if new != old:
                retyped.append((old, new))
        elif _drops(load, old):
            dropped.append(old)
        else:
            columns.append(old)
    known = {fold(column.name) for column in columns}
    added = [
        declared.get(name) or Column(given[name].name, _first_type(load, given[name]))
        for name in declared or given
        if name not in known
    ]
    if added and load.existing is not None and load.options.on_schema_change == "refuse":
        raise InvalidData(
            f"The batch for {load.table} has new columns ({names(c.name for c in added)}), and "
            "on_schema_change is 'refuse'. Leave them out, or use on_schema_change='add'."
        )
    transfers = {
        name: Transfer(given[name].name, load.type_of(given[name]), load.type_of(column))
        for column in (*columns, *added)
        if (name := fold(column.name)) in given
    }
    if load.existing is None:
        return SchemaPlan(tuple(added), transfers)
    return SchemaPlan((*columns, *added), transfers, tuple(added), tuple(dropped), tuple(retyped))


def guess_holds(guess: Type, later: Type, is_blank: bool) -> bool:
    """Whether a column that has been blank keeps its type, should the later values fit it.

    Whole numbers stay DOUBLE, since the next batch may bring fractions.
    """
    if later.kind == "varchar":
        return is_blank
    return guess.kind == "double" and later.kind in (*SIGNED, *UNSIGNED, *FLOATS, "decimal")


def _first_type(load: Intake, given: Column) -> str:
    return _type_for_rules(load, given) or _storable(load, given).sql


def _type_for_rules(load: Intake, given: Column) -> str | None:
    """For a blank column, a type that the load's rules on it can be stored with."""
    if given.name not in load.batch.untyped or given.type not in _STAND_INS:
        return None
    kinds = (kind_of(rule, load.table) for rule in load.options.checks or ())
    wanted = (kind.column_type for kind in kinds if kind.subject == [fold(given.name)])
    return next(filter(None, wanted), None)


def _offered(load: Intake) -> dict[str, Column]:
    """The batch's columns by folded name, without those that only `delete_when` needs."""
    options, given = load.options, {fold(column.name): column for column in load.batch.columns}
    is_closed = options.on_schema_change == "refuse" and load.existing is not None
    if options.delete_when is None or not (is_closed or options.contract):
        return given
    stored = options.contract or [column.name for column in load.existing or ()]
    read = trees.named_columns(syntax.parse_expression(options.delete_when)) or set()
    left_out = read.difference(map(fold, (*stored, *options.key, *options.sequence_by)))
    return {name: column for name, column in given.items() if name not in left_out}


def _contract(load: Intake, given: Mapping[str, Column]) -> dict[str, Column]:
    """The declared columns by folded name, once it is sure that the batch has just those."""
    if load.options.contract is None:
        return {}
    declared: dict[str, Column] = {}
    for name, sql in load.options.contract.items():
        try:
            type_ = Type.parse(load.session, sql)
        except duckdb.Error:
            raise ConfigError(
                f"The contract of {load.table} gives {name!r} the type {sql!r}, which DuckDB does "
                "not know. Give a SQL type, such as 'BIGINT' or 'DECIMAL(10,2)'."
            ) from None
        if (stored := _storable(load, Column(name, type_.sql))) != type_:
            raise ConfigError(
                f"The contract of {load.table} gives {name!r} the type {sql}, which a lake can't "
                f"keep exactly. Declare {stored.sql}."
            )
        if fold(name) in declared:
            raise ConfigError(f"The contract of {load.table} names {name!r} twice. Remove one.")
        declared[fold(name)] = Column(name, type_.sql)
    faults = [
        f"{fault} {names(these[name].name for name in these if name not in those)}"
        for fault, these, those in (("lacks", declared, given), ("also has", given, declared))
        if these.keys() - those.keys()
    ]
    if faults:
        raise InvalidData(
            f"The batch for {load.table} breaks its contract: it {' and '.join(faults)}. Give "
            "exactly the declared columns, or change the contract."
        )
    return declared


def _storable(load: Intake, column: Column) -> Type:
    type_ = load.type_of(column)
    for part in type_.walk():
        if part.kind in UNSTORABLE:
            raise InvalidData(
                f"Column {column.name!r} of {load.table} would be of type {column.type}, which a "
                "lake can't store. Cast it, for example to VARCHAR."
            )
        if part.kind == "struct":
            require_names([name for name, _ in part.children], load.table)
    require_storable(column.name, f"The column name {column.name!r} of {load.table}")
    return type_.stored(load.session)


def _drops(load: Intake, column: Column) -> bool:
    """Whether a column that the batch lacks is dropped. It never is while it holds a value."""
    options, name = load.options, column.name
    if options.mode != "replace" and options.contract is None:
        return False
    if options.on_schema_change != "follow":
        lacking = "batch" if options.contract is None else "contract"
        raise InvalidData(
            f"{load.table} has the column {name!r}, and the {lacking} lacks it. Add it there, or "
            f"let the load drop it with {_FOLLOW}."
        )
    if not load.any_staying(f"{identifier(name)} IS NOT NULL"):
        return True
    if options.contract is not None:
        raise InvalidData(
            f"The contract of {load.table} lacks the column {name!r}, in which older rows hold "
            "values. If they may go, drop it with ALTER TABLE, or replace the whole table."
        )
    return False


def _settle_type(load: Intake, old: Column, given: Column, declared: Column | None) -> str:
    follows = load.options.on_schema_change == "follow"
    if declared is not None:
        if declared.type != old.type and not follows:
            raise InvalidData(
                f"Column {old.name!r} of {load.table} is {old.type}, and the contract says "
                f"{declared.type}. Change the contract, or let the load change it with {_FOLLOW}."
            )
        new = load.type_of(declared)
    elif (wanted := _type_for_rules(load, given)) not in (None, old.type) and (
        old.type in _STAND_INS and _awaits_type(load, old)
    ):
        return str(wanted)
    elif given.type == old.type or (given.name in load.batch.untyped and _fits(load, given, old)):
        return old.type
    elif follows or (not _stays_a_number(load, old, given) and _awaits_type(load, old)):
        new = _storable(load, given)
        keeps_rows = follows and load.staying != "false"
        if keeps_rows and not widens(load.type_of(old), new) and _fits(load, given, old):
            return old.type  # not worth rewriting the table for
    else:
        return old.type
    lost = changed(identifier(old.name), load.type_of(old), new, spelled=True)
    if load.any_staying(lost):
        rows, condition = load.session.table(load.table), f"{load.staying} AND ({lost})"
        raise InvalidData(
            f"Column {old.name!r} of {load.table} can't go from {old.type} to {new.sql}: older "
            f"rows hold values that would change"
            f"{example(load.session, rows, condition, identifier(old.name))}. Cast the batch to a "
            "type that holds both, or replace the whole table."
        )
    return new.sql


def _fits(load: Intake, given: Column, column: Column) -> bool:
    lost = Transfer(given.name, load.type_of(given), load.type_of(column)).changed
    return not (lost and load.batch.count(load.session, load.batch.relation, [lost])[0])


def _stays_a_number(load: Intake, old: Column, given: Column) -> bool:
    return guess_holds(load.type_of(old), load.type_of(given), False) and _fits(load, given, old)


def _awaits_type(load: Intake, column: Column) -> bool:
    """Whether a column's type was a guess because it had no values, and it still has none."""
    is_usual = "VARCHAR" in column.type or column.type in _STAND_INS
    may_be_a_guess = is_usual or column.type.startswith(("BIGINT", "TIMESTAMP"))
    if load.options.on_schema_change == "refuse" or not may_be_a_guess:
        return False
    name = identifier(column.name)
    comment = read_layout(load.session, load.table).column_comments.get(fold(column.name))
    # A column's description takes the place of the mark.
    descriptions = load.options.column_descriptions.values() if is_usual else ()
    if comment is None or comment not in (UNTYPED_COMMENT, *descriptions):
        return False
    has_text = any_leaf(name, load.type_of(column), {"varchar": lambda v: f"{v} IS NOT NULL"})
    return not load.any_row(has_text or f"{name} IS NOT NULL")
