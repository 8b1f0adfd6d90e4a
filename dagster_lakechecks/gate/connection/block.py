"""The one transaction behind a gated connection, its cursors and its relations.

It starts, and takes the lock, at the first statement that changes the lake. Until then nothing
can be written: all but queries run in a READ ONLY transaction of their own.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyRelation, StatementType

from dagster_lakechecks.catalog import catalog_copy, statistics
from dagster_lakechecks.catalog.config import Setting
from dagster_lakechecks.catalog.database import Session, use_schema
from dagster_lakechecks.catalog.tables import ensure_schema, list_temporaries
from dagster_lakechecks.gate.connection import admission, conclusion, session
from dagster_lakechecks.gate.connection.steps import Arguments, Registration, StatementStep
from dagster_lakechecks.gate.effects import Effect, Summary
from dagster_lakechecks.gate.gate import Gate
from dagster_lakechecks.gate.passage import Passage, open_passage
from dagster_lakechecks.gate.steps import statement
from dagster_lakechecks.gate.variables import call_among
from dagster_lakechecks.model.errors import ConfigError, LakeChecksError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.options import CommitOptions
from dagster_lakechecks.model.result import Commit, Report
from dagster_lakechecks.sql import outline, side_effects
from dagster_lakechecks.sql.commands import Command
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import identifier

_LARGE_ARGUMENTS_KEPT = 8
_IN_TEMP = ((), ("temp",), ("main",), ("temp", "main"))
_DOING = "run the statement"


class Block:
    def __init__(
        self, gate: Gate, options: CommitOptions, lent: duckdb.DuckDBPyConnection | None = None
    ) -> None:
        """A `lent` connection keeps its search path, and what is attached or defined through it."""
        catalog_copy.warn_of_kept_connection(gate.database.config)
        self.connection = lent or gate.database.user_connection()
        self._is_lent = self._has_moved = lent is not None
        self.turn = threading.RLock()
        """Cursors share the connection, and threads may share those."""
        self.is_open = True
        self.outcome: Commit | None = None
        self._gate, self._options = gate, options
        self._passage: Passage | None = None
        self._held = ExitStack()
        self._prepared: dict[str, Command] = {}
        self._large: deque[Arguments] = deque(maxlen=_LARGE_ARGUMENTS_KEPT)
        self._temporary: set[str] | None = None
        self._named: dict[str, int] = {}
        """The names that SQL has mentioned before the lock, each with the snapshot at that time."""
        self._read: set[str] = set()
        """Those of them whose rows may have been read."""
        self._has_macros = self._is_lent  # an earlier block may have made one
        self._has_updates = self._only_reads = False
        self._made = ExitStack()
        """Undoes what would outlive the connection, since it belongs to the DuckDB instance."""
        self._may_differ = False
        """The same statements need not write the same rows again."""
        self._last_settings: dict[str, Setting] = {}
        self._n_steps = 0
        self._n_settled: int | None = None
        """While a BEGIN is open, the number of steps before it."""

    def run(self, script: Sequence[Command], arguments: Sequence[Arguments], lazily: bool) -> Any:
        """Returns the last statement's rows. With `lazily`, only a query's, and still unread."""
        with self.turn:
            made = {fold(c.target[-1]) for c in script if c.says_temporary and c.target}
            if any(self.changes_lake(command, made) for command in script):
                self.begin()  # what the script reads first is then read under the lock
            rows = None
            for command, given in zip(script, arguments, strict=True):
                rows = self._run(command, given, lazily and command is script[-1])
            return rows

    @property
    def holds_lock(self) -> bool:
        return self._passage is not None

    def forget_reads(self) -> None:
        """What was read so far belongs to an earlier transaction."""
        self._named.clear()
        self._read.clear()

    def admit(self, sql: str) -> None:
        """For SQL that a relation will run."""
        side_effects.require_reading(sql, self._namespace, "A relation of a gated connection")
        self._mention(sql)

    def note_read(self) -> None:
        """Rows are about to leave the lake, for Python or for a temporary table."""
        if self._passage:
            self._may_differ = True
        else:
            self._read.update(self._named)

    def register(self, name: str, rows: Any) -> None:
        with self.turn:
            self._temporary, self._may_differ = None, True
            self.connection.register(name, rows)
            if self._passage:
                self._large.append(arguments := Arguments(variables={name: rows}))
                self._passage.run(Registration(arguments), "register the rows")

    def unregister(self, name: str) -> None:
        def step(*_: object) -> list[Effect]:
            self.connection.unregister(name)
            return []

        with self.turn:
            self._temporary = None
            self._passage.run(step, "unregister the rows") if self._passage else step()

    def create_function(self, name: str, *arguments: Any, **named: Any) -> None:
        self.connection.create_function(name, *arguments, **named)
        self._may_differ = True
        self._undo_at_close(partial(self.connection.remove_function, name))

    def finish(self) -> Commit:
        if self._n_settled not in (None, self._n_steps):
            raise ConfigError(
                "The block ended after a BEGIN with no COMMIT, so nothing of it was written. Add "
                "the COMMIT, or a ROLLBACK where an error is caught."
            )
        if (passage := self._passage) is None:
            with self._gate.database.translating_errors("read the lake"):
                return Commit(self._gate.database.metadata.latest(), Report(), changed=False)
        passage.run(self._clear, "finish the transaction")
        read_at = {name: self._named[name] for name in self._read}
        last = conclusion.last_steps(read_at, self._may_differ, self._has_updates)
        return passage.finish(*last)

    def close(self) -> None:
        self.is_open = False
        self._roll_back()
        self._made.close()
        session.restore(self.connection, self._last_settings)  # a relation may still be read

    @property
    def _namespace(self) -> Namespace:
        return self._passage.summary.book.namespace if self._passage else self._first_namespace

    @cached_property
    def _first_namespace(self) -> Namespace:
        with self._gate.database.translating_errors("read the lake's views"):
            return self._gate.namespace(tables=())  # only a view or a macro can hide a write

    def _run(self, command: Command, arguments: Arguments, lazily: bool) -> Any:
        if command.type == StatementType.TRANSACTION:
            return self._control(command)
        command = self._unprepared(command)
        statement.require_no_side_effect(command, self._namespace)
        if self.changes_lake(command):
            if self._only_reads:
                raise duckdb.TransactionException("This transaction was begun READ ONLY.")
            self.begin()
        elif admission.only_reads(command):
            return self._query(command, arguments, lazily)
        elif not (command.changes_rows or command.changes_definitions):
            admission.require_admitted(command, self._gate.database.config)
        if command.type in (StatementType.ATTACH, StatementType.DETACH):
            return self._attach(command)
        self._mention(command.sql)
        rows = self._change(command, arguments)
        return None if lazily else self._as_relation(rows)

    def _attach(self, command: Command) -> None:
        """Outside the transaction, whose rollback would undo it."""
        ask, listed = self._gate.database.ask, "SELECT database_name FROM duckdb_databases()"
        before = set(ask(listed))
        ask(command.sql)
        self._may_differ = True
        for (name,) in set(ask(listed)) - before:
            if not name.startswith("_lakechecks_"):  # another thread's batch
                self._undo_at_close(partial(ask, f"DETACH {identifier(name)}"))

    def _undo_at_close(self, undo: Callable[[], object]) -> None:
        if not self._is_lent:
            self._made.enter_context(suppress(duckdb.Error))  # the user may have done it
            self._made.callback(undo)

    def _query(self, command: Command, arguments: Arguments, lazily: bool) -> Any:
        self._mention(command.sql)
        variables, sql = arguments.variables or {}, command.sql
        is_plain = command.type == StatementType.SELECT and sql == outline.text(command.tokens)
        if not (lazily and is_plain) or arguments.parameters:
            self.note_read()
        parameters = arguments.parameters[-1] if arguments.many else arguments.parameters
        rows: DuckDBPyRelation | None = call_among(
            variables, self.connection.sql, sql, params=parameters
        )
        # Read whole, since a stream ends in silence when a cursor uses the connection.
        return rows if lazily or rows is None else rows.execute()

    def _change(self, command: Command, arguments: Arguments) -> pa.Table:
        is_temporary = self._is_temporary(command)
        if command.changes_definitions:
            self._temporary = None
            self._has_macros |= command.outline.kind in ("macro", "function")
        self._has_moved |= admission.moves_names(command)
        if self._passage is None:
            self.note_read()
            with self._reading_only():
                return arguments.run(self.connection, command, is_temporary)
        is_setting = command.type == StatementType.SET
        self._has_updates |= command.outline.verb in ("update", "merge")
        self._may_differ |= side_effects.may_read_outside(command.sql, self._namespace)
        self._may_differ |= any(token.word == "returning" for token in command.tokens)
        if not (
            is_setting or command.changes_rows or command.changes_definitions or command.is_query
        ):
            # A rollback does not undo it, so it is not kept as a step.
            return arguments.run(self.connection, command, is_temporary)
        self._may_differ |= is_setting or bool(arguments.variables)
        if arguments.are_large:
            self._large.append(arguments)
        step = StatementStep(command, arguments, is_temporary)
        self._n_steps += 1
        try:
            self._passage.run(step, _DOING)
        except LakeChecksError as error:
            if step.error is None or isinstance(error, ConfigError):
                raise
            if self._n_steps == 1 and self._n_settled is None:
                self._roll_back()  # nothing else is lost with it, so the block can go on
        if step.error:
            raise step.error
        return step.rows

    def _mention(self, sql: str) -> None:
        if self._passage or not self.is_open:
            return
        if new := side_effects.mentioned(sql, self._namespace) - self._named.keys():
            with self._gate.database.translating_errors("read the lake"):
                self._named |= dict.fromkeys(new, self._gate.database.metadata.latest())

    def changes_lake(self, command: Command, made: Iterable[str] = ()) -> bool:
        if command.changes_rows or command.changes_definitions:
            return not self._is_temporary(command, made)
        return statement.adds_files(command, self._namespace)

    def _is_temporary(self, command: Command, made: Iterable[str] = ()) -> bool:
        """DuckDB looks for a name among the temporary objects first, unless it is to be created."""
        if not command.target:
            return False
        *place, name = map(fold, command.target)
        if command.outline.verb == "create":
            return command.says_temporary or place[:1] == ["temp"]
        if tuple(place) not in _IN_TEMP or command.outline.kind == "schema":
            return False
        if self._temporary is None:
            own = list_temporaries(self.connection, macros=False)
            self._temporary = {fold(each.name) for each in own if each.kind != "TYPE"}
        return name in self._temporary or name in made

    def _unprepared(self, command: Command) -> Command:
        """What an EXECUTE runs. It is prepared again, so that its names mean what they do now."""
        verb, rest = command.outline.verb, outline.skip(command.outline.rest, "prepare")
        name = fold(rest[0].value) if rest else ""
        if verb == "prepare":
            (self._prepared[name],) = Command.all_in(outline.text(outline.after(rest, "as")))
        elif verb == "deallocate":
            self._prepared.pop(name, None)
        elif verb == "execute":
            if (inner := self._prepared.get(name)) is None:
                raise duckdb.BinderException(f"Prepared statement {name!r} does not exist")
            return replace(inner, sql=f"PREPARE {identifier(name)} AS {inner.sql}\n; {command.sql}")
        return command

    def _control(self, command: Command) -> None:
        """The block is the transaction. A COMMIT waits for its end."""
        verb, words = command.outline.verb, {token.word for token in command.tokens}
        self._only_reads = "only" in words
        if verb in ("begin", "start") and not self._only_reads:
            self.begin()
            self._n_settled = self._n_steps
        elif verb in ("commit", "end"):
            self._n_settled = None
        elif verb in ("rollback", "abort") and self._passage:
            settled, self._n_settled = self._n_settled, None
            if settled == 0:
                self._roll_back()
            elif settled != self._n_steps:
                self._passage.run(_refuse_rollback, "roll back")

    def begin(self) -> None:
        if self._passage:
            return
        if not self.is_open:
            raise ConfigError("This gated connection's block has ended, so it only reads.")
        gate = self._gate
        statistics.repair_for_sql(gate.database)
        lend = partial(session.lent, gate.database, self.connection)
        self._passage = self._held.enter_context(
            open_passage(gate, self._options, "run a script", new_session=lend)
        )
        self._passage.run(self._enter, "begin")

    def _enter(self, own: Session, _: Summary) -> list[Effect]:
        """A new table with a bare name belongs in the default schema, also before that exists."""
        schema = own.database.config.schema
        ensure_schema(own, "main" if self._has_moved else schema)
        if not self._has_moved:
            use_schema(own.connection, own.alias, schema)
        return []

    def _clear(self, own: Session, _: Summary) -> list[Effect]:
        self._last_settings = session.settings_of(self.connection)
        session.clear(own, self._has_macros)
        return []

    def _roll_back(self) -> None:
        self._passage, self._temporary, self._n_steps = None, None, 0
        self._large.clear()
        self._held.close()

    @contextmanager
    def _reading_only(self) -> Iterator[None]:
        """Temporary objects can still be changed."""
        self.connection.execute("BEGIN READ ONLY")
        try:
            yield
            self.connection.execute("COMMIT")
        except BaseException:
            with suppress(duckdb.Error):
                self.connection.execute("ROLLBACK")
            raise

    def _as_relation(self, rows: pa.Table) -> DuckDBPyRelation | None:
        return self.connection.from_arrow(rows) if rows.num_columns else None


def _refuse_rollback(*_: object) -> list[Effect]:
    raise ConfigError(
        "A gated connection's block is one transaction, so ROLLBACK can only go back to a BEGIN "
        "before its first write. Nothing of this block will be written."
    )
