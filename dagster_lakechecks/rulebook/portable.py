"""A stored check as a rule and as SQL that hold in another lake too."""

from dataclasses import replace

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.rules.kinds._kind import RowKind
from dagster_lakechecks.rules.kinds.consistency import query
from dagster_lakechecks.sql import outline
from dagster_lakechecks.sql.namespace import Namespace
from dagster_lakechecks.sql.quoting import identifier
from dagster_lakechecks.sql.reading import qualify


def portable(entry: Entry, namespace: Namespace, own_table: str) -> tuple[Rule, str | None]:
    """Its rule under the policy in force, and its view's query with `own_table` for its table."""
    record, owner = entry.record, entry.owner
    if record.unsupported or owner is None:
        raise InvalidRule(record.unsupported or "It reads no table.")
    sql = entry.sql and qualify(entry.sql, namespace, (namespace.checks_schema, "main"))
    rule = record.rule or query(
        entry.name,
        _respelled(str(sql), namespace.alias, owner, identifier(owner.name)),
        label=(entry.label or "").strip() or None,
    )
    policy = replace(record.policy, dimension=record.policy.dimension or rule.policy.dimension)
    rule = replace(rule, policy=policy, label=entry.label or rule.label)
    is_its_view = (
        record.rule and rule.spec.keys() == {"sql"} and not isinstance(entry.kind, RowKind)
    )
    if is_its_view and ";" not in rule.spec["sql"]:
        return rule, rule.spec["sql"]
    return rule, sql and _respelled(sql, namespace.alias, owner, own_table)


def _respelled(sql: str, alias: str, table: TableName, spelling: str) -> str:
    """Without the lake's alias before each table."""
    tokens = outline.tokenize(sql)
    is_taken = any(  # by a CTE, which its bare name would then mean
        before.word in ("with", "recursive", ",")
        and fold(token.value) == fold(table.name)
        and after.word != "."
        for before, token, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
    )
    parts, place = [], 0
    while place < len(tokens):
        name = tokens[place : place + 5]
        is_name = [token.word == "." for token in name] == [False, True, False, True, False]
        if not (is_name and fold(name[0].value) == fold(alias)):
            parts.append(tokens[place].source)
            place += 1
            continue
        is_own = TableName(name[2].value, name[4].value) == table and not is_taken
        space = " " * name[4].source[-1].isspace()
        parts.append(spelling + space if is_own else outline.text(name[2:]))
        place += len(name)
    return "".join(parts)
