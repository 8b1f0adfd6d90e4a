"""Sending a kept rejection through the gate again."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NoReturn

from dagster_lakechecks import writing
from dagster_lakechecks.audit import rejections
from dagster_lakechecks.audit.timeline import Timeline
from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.tables import describe
from dagster_lakechecks.gate import waivers
from dagster_lakechecks.gate.effects import Step, Summary, Written
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.rejected import records
from dagster_lakechecks.gate.steps import load_ids, quarantine
from dagster_lakechecks.gate.steps.write import Write, declared_by
from dagster_lakechecks.maintenance.overtaking import RESENT_KEY, why_overtaken
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import CommitOptions, WriteOptions
from dagster_lakechecks.model.result import Commit
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.source import Query
from dagster_lakechecks.rulebook.book import Rulebook
from dagster_lakechecks.rules.kinds._kind import KINDS
from dagster_lakechecks.sql.quoting import identifier

Kept = Mapping[str, Any]


def resend(
    gate: Gate, id_: str, fix: Mapping[str, str], code: Sequence[Rule], given: CommitOptions
) -> Commit:
    """`code` has the rules in Python, which are not kept."""
    with gate.database.session() as session:
        rejection, record = next(rejections.read(gate, session, id_), (None, {}))
    if rejection is None:
        raise ConfigError(f"There is no rejection {id_!r}. It may have expired: see rejections().")
    if not rejection.can_resend:
        _refuse(id_, "its transaction did more than write these batches, or held a Query")
    book = gate.book()
    quarantine.require_expressions(book.namespace, fix, None)
    fixes = _by_table(fix, record["batches"])
    declared = {r["name"] for kept in record["batches"] for r in kept["options"].get("checks", ())}
    for rule in (r for r in code if KINDS[r.kind].is_storable or r.name not in declared):
        raise ConfigError(
            f"resend takes only the load's own Python rules, and {rule.label!r} is not one. To "
            "change another rule, use add_checks first."
        )
    with ExitStack() as batches:
        writes = []
        for kept, rows in zip(record["batches"], rejection.batches, strict=True):
            table = _name_now(id_, kept, book)
            own = fixes.get(rows.table, {})
            batch = batches.enter_context(_staged(gate, table, kept, rows.query, own))
            writes.append(Write(table, None, _options(kept, book, table, code), batch))
        options = _commit_options(id_, record, given, waivers.known(book, declared_by(writes)))
        steps: list[Step] = [_admit(id_, record, writes), *writes, _note(id_)]
        return _on_its_terms(gate, record["terms"]).run(steps, f"resend {id_}", options)


def _refuse(id_: str, why: str) -> NoReturn:
    raise ConfigError(
        f"The rejection {id_} can't be resent, because {why}. Nothing was written. To load its "
        "rows anyway, write the `query` of its batch as a Query."
    )


def _by_table(fix: Mapping[str, str], batches: Sequence[Kept]) -> dict[TableName, dict[str, str]]:
    """A fix that is meant for one table must not change another's column of the same name."""
    columns = {
        (TableName(*k["table"]), fold(name)): name for k in batches for name, _ in k["columns"]
    }
    fixes: dict[TableName, dict[str, str]] = {}
    for given, sql in fix.items():
        meant = [(t, name) for t, name in columns if name == fold(given)] or [
            (t, name) for t, name in columns if fold(f"{t}.{name}") == fold(given)
        ]
        if not meant:
            raise ConfigError(f"fix names {given!r}, which is not a column of the rejected batch.")
        if len(meant) > 1:
            choices = " or ".join(repr(f"{table}.{name}") for table, name in meant)
            raise ConfigError(f"fix names {given!r}, which several tables have. Give {choices}.")
        fixes.setdefault(meant[0][0], {})[columns[meant[0]]] = sql
    return fixes


def _name_now(id_: str, kept: Kept, book: Rulebook) -> TableName:
    then = TableName(*kept["table"])
    if kept["table_id"] is None:
        return then
    found = (table for table, table_id in book.table_ids.items() if table_id == kept["table_id"])
    return next(found, None) or _refuse(id_, f"{then} has been dropped or recreated since")


def _staged(
    gate: Gate, table: TableName, kept: Kept, select: str, fix: Mapping[str, str]
) -> writing.Batch:
    own = [f"({sql}\n) AS {identifier(name)}" for name, sql in fix.items()]
    fixed = f"SELECT * REPLACE ({', '.join(own)}) FROM ({select})" if own else select
    batch = writing.stage(gate.database, Query(fixed), table)
    batch.untyped = frozenset(kept["untyped"]).difference(fix)
    return batch


def _options(kept: Kept, book: Rulebook, table: TableName, code: Sequence[Rule]) -> WriteOptions:
    """The load declares its rules again, but undoes no change that was made to one since."""
    options = records.decode_options(kept["options"])
    origin = options.origin if table == TableName(*kept["table"]) else None
    then = {key: Rule.from_json(rule) for key, rule in kept["table_rules"].items()}
    now = records.rules_of(book, table)
    wanted = {records.key_of(rule): rule for rule in options.checks or ()}
    of_origin = [e.record.rule for e in book if origin and e.record.origin == origin]
    for key in then.keys() | now.keys():
        if then.get(key) != now.get(key):
            wanted.pop(key, None)
            wanted |= {key: now[key]} if key in now and now[key] in of_origin else {}
    functions = {records.key_of(rule): rule for rule in code}
    for key, rule in wanted.items():
        if not KINDS[rule.kind].is_storable:
            stand_in = replace(rule, spec={"function": _not_kept, "takes": "pyarrow"})
            wanted[key] = functions.get(key, stand_in)
    checks = None if options.checks is None else tuple(wanted.values())
    return replace(options, checks=checks, origin=origin)


def _not_kept(rows: object) -> NoReturn:
    raise LookupError("Its code is not kept. Give the rule to resend in checks=[…], or waive it.")


def _commit_options(
    id_: str, record: Kept, given: CommitOptions, checks: Sequence[str]
) -> CommitOptions:
    then, known = record["commit"], set(map(fold, checks))
    # A check may have been dropped since, or have been known only to the run's definitions.
    waived = {name: reason for name, reason in then["waive"].items() if fold(name) in known}
    return replace(
        given,
        author=given.author or then["author"],
        message=given.message or then["message"],
        metadata={**then["metadata"], **given.metadata, RESENT_KEY: id_},
        action=then["action"],
        waive={**waived, **given.waive},
        seals={TableName(*table): True for table in record["seals"]},
        is_repeat=True,
    )


def _on_its_terms(gate: Gate, then: Kept) -> Gate:
    """No laxer than the lake that rejected it, unless this one says so by a check's name."""
    now = gate.options
    stricter = replace(
        now,
        severities={**then["severities"], **now.severities},
        strict=now.strict or then["strict"],
        require_checks=now.require_checks or then["require_checks"],
        allow_waivers=now.allow_waivers and then["allow_waivers"],
    )
    return replace(gate, options=stricter)


def _admit(id_: str, record: Kept, writes: Sequence[Write]) -> Step:
    def step(session: Session, so_far: Summary) -> list[Written]:
        if id_ in (resent := rejections.resent_ids(session)):
            raise ConfigError(f"The rejection {id_} has been resent already. Nothing was written.")
        timeline, older = Timeline(session.database), {each for each in resent if each < id_}
        for kept, write in zip(record["batches"], writes, strict=True):
            if _name_now(id_, kept, so_far.book) != write.table:
                _refuse(id_, f"{write.table} has just been renamed")
            if gone := _lost_columns(session, kept, write.table):
                _refuse(id_, f"{write.table} no longer has the column {gone[0]!r}")
            if why := why_overtaken(session, timeline, write, record["base_snapshot"], older):
                _refuse(id_, why)
        return []

    return step


def _lost_columns(session: Session, kept: Kept, table: TableName) -> list[str]:
    """The batch would bring a renamed column back, and leave its successor empty."""
    if kept["table_id"] is None:
        return []
    now = {fold(column.name) for column in describe(session, session.table(table))}
    gone = set(map(fold, kept["table_columns"])) - now
    return [name for name, _ in kept["columns"] if fold(name) in gone]


def _note(id_: str) -> Step:
    """Not under a table of the load, whose ids go when it is dropped."""

    def step(session: Session, so_far: Summary) -> list[Written]:
        load_ids.record(session, so_far.base, load_ids.LOADS_TABLE, rejections.LOAD_ID + id_)
        return [Written.aside(load_ids.LOADS_TABLE)]

    return step
