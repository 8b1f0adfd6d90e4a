"""What becomes of the lake's rules when a table is renamed or dropped, and what is in the way."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.rulebook.book import Entry, Rulebook
from dagster_lakechecks.rulebook.editing import ColumnsOf, Declaration, declare
from dagster_lakechecks.rulebook.records import Record
from dagster_lakechecks.rules import renaming
from dagster_lakechecks.sql.namespace import Namespace, View
from dagster_lakechecks.sql.quoting import qualified
from dagster_lakechecks.sql.reading import Reading, read
from dagster_lakechecks.sql.renaming import Rename, Rewriter, Unsure

OF_DAGSTER = "dagster:"
"""It begins the origin `dagster:<asset key>:<schema.table>`."""
NO_ASSET = "an op"


@dataclass(frozen=True)
class TableDeclaration(Declaration):
    """What an asset or the component wants for a table, with the names that it had before."""

    renamed_from: str | None = None
    renamed_columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def rename(self) -> Rename:
        table, columns = self.table, {fold(o): n for o, n in self.renamed_columns.items()}
        return Rename(TableName.parse(self.renamed_from or table, table.schema), table, columns)

    @property
    def old_names(self) -> dict[str, Any]:
        """As options of `lake_table`."""
        names = {"renamed_from": self.renamed_from, "renamed_columns": self.renamed_columns}
        return {option: given for option, given in names.items() if given}


@dataclass(frozen=True)
class Dependent:
    """A rule, a view or a macro."""

    name: TableName
    reading: Reading
    entry: Entry | None = None

    @property
    def is_ours(self) -> bool:
        return bool(self.entry and self.entry.record.rule)

    def is_owned_by(self, table: TableName) -> bool:
        return bool(self.entry and self.is_ours and self.entry.owner == table)

    def reads(self, table: TableName) -> bool:
        return table in self.reading.tables or bool(self.entry and self.entry.record.owner == table)

    def __str__(self) -> str:
        if self.entry and self.is_ours:
            return f"the rule {self.entry.name} of {self.entry.owner}"
        return f"the {'macro' if self.name.name.endswith('()') else 'view'} {self.name}"


def dependents(book: Rulebook) -> Iterator[Dependent]:
    namespace = book.namespace
    for entry in book:
        yield Dependent(entry.view, entry.as_query(namespace).reading, entry)
    bodies = [(n, v.sql) for n, v in namespace.views.items() if not namespace.is_among_checks(n)]
    bodies += [(TableName(n.schema, f"{n.name}()"), body) for n, body in namespace.macros]
    for name, sql in sorted(bodies, key=lambda body: body[0].folded):
        yield Dependent(name, read(sql, namespace, (name.schema, "main")))


@dataclass
class Plan:
    """The rules that a rename changes."""

    records: dict[str, Record] = field(default_factory=dict)
    """As they will be, by the folded names that they have now."""
    obstacles: list[str] = field(default_factory=list)

    def applied(self, book: Rulebook, columns_of: ColumnsOf) -> Rulebook:
        """To a book whose tables have their new names."""
        entries = {key: entry for key, entry in book.entries.items() if key not in self.records}
        for record in self.records.values():
            assert record.owner
            assert record.rule
            wanted = Declaration(record.owner, (record.rule,), record.origin)
            (entry,) = declare(replace(book, entries={}), [wanted], columns_of)
            entries[fold(record.name)] = entry.with_policy(record.policy)
        return replace(book, entries=entries)


def plan(book: Rulebook, rewriter: Rewriter, declared: Declaration | None = None) -> Plan:
    """What is `declared` for the table stands in for a rule whose SQL can't be rewritten."""
    rename, found = rewriter.rename, Plan()
    for each in dependents(book):
        reading = each.reading
        if rename.moves and rename.to in reading.lookups and rename.to not in reading.missing:
            found.obstacles.append(f"{each} would read {rename.to} in place of another table")
        if not each.reads(rename.table):
            continue
        try:
            if not each.is_ours or _reads_through_view(each, rename.table, book.namespace):
                _require_untouched(each, rewriter)
            if each.is_ours and each.entry:
                old = each.entry.record
                if (new := _rewritten(old, rewriter, declared)) != old:
                    found.records[fold(old.name)] = new
        except Unsure as why:
            found.obstacles.append(f"{each} {why}")
        except InvalidRule as error:
            found.obstacles.append(f"{each} would not be valid: {error}")
    taken = book.entries.keys() - found.records.keys()
    for key, record in found.records.items():
        if fold(record.name) in taken:
            found.obstacles.append(
                f"the rule {book.entries[key].name} would take the name {record.name}, which "
                "another check has"
            )
        taken.add(fold(record.name))
    return found


def foreseen(book: Rulebook, rename: Rename, declared: Declaration) -> Rulebook:
    """With a table's own rules named as they will be, so that declaring them adds no copy."""
    entries = dict(book.entries)
    for key, entry in book.entries.items():
        if entry.record.rule and entry.owner == rename.table:
            try:
                record = _carried(entry.record, rename, declared)
            except InvalidRule:  # the rename itself will say so
                continue
            if (record.owner, record.rule) != (entry.owner, entry.record.rule):
                entries.pop(key)
                entries[fold(record.name)] = replace(entry, record=record, stored=False)
    return replace(book, entries=entries)


def is_left_behind(book: Rulebook, entry: Entry) -> bool:
    """Whether its own table is gone, or another that it reads."""
    owner, missing = entry.record.owner, entry.as_query(book.namespace).reading.missing
    return bool(missing or (owner and not book.namespace.lookup(owner)))


def asset_of(origin: str | None) -> str | None:
    """The key of the Dagster asset that an origin stands for."""
    if origin is None or not origin.startswith(OF_DAGSTER):
        return None
    key = origin.removeprefix(OF_DAGSTER).partition(":")[0]
    return None if key == NO_ASSET else key


def _rewritten(record: Record, rewriter: Rewriter, declared: Declaration | None) -> Record:
    try:
        return _carried(record, rewriter.rename, declared, rewriter)
    except Unsure:
        new = _carried(record, rewriter.rename, declared)
        for rule in declared.rules if declared and declared.table == new.owner else ():
            if record.rule and fold(rule.name_on(rewriter.rename.to)) == fold(new.name):
                policy = record.policy if rule.policy == record.rule.policy else rule.policy
                return replace(new, rule=rule, policy=policy)
        raise


def _carried(
    record: Record, rename: Rename, declared: Declaration | None, rewriter: Rewriter | None = None
) -> Record:
    owner, rule, origin = record.owner, record.rule, record.origin
    assert owner
    assert rule
    rule = renaming.with_sql(rule, owner, record.paths, rewriter) if rewriter else rule
    rule = renaming.with_names(rule, owner, record.paths, rename)
    if owner == rename.table:
        owner, old, new = rename.to, *(f":{'.'.join(t.folded)}" for t in (owner, rename.to))
        if origin and origin.startswith(OF_DAGSTER) and origin.endswith(old):
            # The asset's key may have changed with its table.
            origin = (declared and declared.origin) or origin.removesuffix(old) + new
    return replace(record, name=rule.name_on(owner), rule=rule, owner=owner, origin=origin)


def _reads_through_view(each: Dependent, table: TableName, namespace: Namespace) -> bool:
    views = (meant for meant in each.reading.lookups.values() if isinstance(meant, View))
    selects = (f"FROM {qualified(namespace.alias, view.name)}" for view in views)
    return any(table in read(sql, namespace, ("main",)).tables for sql in selects)


def _require_untouched(each: Dependent, rewriter: Rewriter) -> None:
    rename, tree = rewriter.rename, each.reading.tree
    if each.entry and each.entry.record.unsupported:
        raise Unsure("was stored by a later release")
    if rename.moves:
        raise Unsure(f"reads {rename.table}")
    if "sql" in tree:
        raise Unsure(f"can't be analysed, since {each.reading.irregular}")
    for old, new in rename.columns.items():
        one = replace(rewriter, rename=replace(rename, columns={old: new}))
        if one.tree(tree, each.name.schema) != tree:
            raise Unsure(f"names the column {old}")
