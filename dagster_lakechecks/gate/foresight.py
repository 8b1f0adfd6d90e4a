"""A failing check that reads tables which the same build has yet to write.

Rejecting could stop the writes that would fix it, and passing could publish a bad row. So it
is counted again, over the rows that those tables are going to have.
"""

from dataclasses import dataclass, replace

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.checking.evaluation import Evaluator
from dagster_lakechecks.checking.verdict import Terms
from dagster_lakechecks.gate.caller import Awaited, Caller
from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.result import CheckResult
from dagster_lakechecks.rulebook.book import Entry, Rulebook, read_check
from dagster_lakechecks.rulebook.editing import why_unfit
from dagster_lakechecks.rulebook.records import Record
from dagster_lakechecks.rules.kinds._kind import Kind
from dagster_lakechecks.sql.namespace import View


@dataclass(frozen=True)
class Foresight:
    session: Session
    book: Rulebook
    evaluator: Evaluator
    caller: Caller

    def applied(self, entry: Entry, result: CheckResult) -> CheckResult | None:
        """None for a rule that is not in force yet, and has nothing to say of this write."""
        awaited = {} if result.ok else self.caller.awaited(entry, self.book.namespace)
        if not (names := ", ".join(str(name) for name in entry.reading.lookups if name in awaited)):
            return result
        is_new = fold(entry.name) not in self.book.entries
        if not (result.rejects or is_new):
            return result
        ahead = self._ahead(entry, awaited)
        if ahead and (foreseen := self.evaluator.result(ahead, Terms())).rejects:
            shown = foreseen if result.status == "errored" else result
            note = f"{shown.note or ''} Building {names} would not fix it.".strip()
            return replace(shown, name=result.name, table=result.table, sql=result.sql, note=note)
        if is_new and (ahead or not result.rejects):
            return None
        reason = f"it will be judged when {names} is built"
        return replace(result, severity="warn", action="flag", waiver=reason)

    def _ahead(self, entry: Entry, awaited: Awaited) -> Entry | None:
        """The check, with each awaited table written out as a view."""
        namespace, reading = self.book.namespace, entry.reading
        views: dict[TableName, View] = {}
        while due := [name for name in reading.lookups if name in awaited and name not in views]:
            for name in due:
                if (select := awaited[name]()) is None:
                    return None
                views[name] = View(name, select)
            future = replace(namespace, views={**namespace.views, **views})
            reading = read_check(str(entry.sql), future)
        if not reading.is_written_out:
            return None
        record = Record(f"{entry.name} ahead", Kind.name, entry.record.policy)
        try:
            sql = reading.sql
            ahead = Entry(record, entry.label, sql, read_check(sql, namespace), stored=False)
            return None if why_unfit(self.session, ahead, namespace) else ahead
        except InvalidRule:
            return None
