"""Rules in YAML, for the command and the component. What YAML would misread is refused."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import yaml

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.limits import MAX_YAML_REPEATS
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.rules.formats.mappings import SWITCHES, from_mapping

Path = tuple[str | int, ...]

_DECIMAL = re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}(_\d{3})+)?(\.\d*(e[-+]\d+)?)?")
_LOCAL_DATE = re.compile(r"\d\d?\.\d\d?\.\d{4}\b|\d\d?[/-]\d\d?[/-](\d\d){1,2}\b")
_BELOW_MICROSECONDS = re.compile(r"\.\d{6}0*[1-9]")


class Misreading(NamedTuple):
    path: Path
    line: int
    problem: str


def read_rules(text: str, source: str) -> list[tuple[str, Rule]]:
    """One rule or a list of them, in one YAML document or several, each with its place."""
    rules, line = [], 1
    try:
        for document in documents(text):
            for found in misreadings(document):
                line = found.line
                raise InvalidRule(found.problem)
            is_list = isinstance(document, yaml.SequenceNode)
            for node in document.value if is_list else [document] if document.value else []:
                line = node.start_mark.line + 1
                rule = from_mapping(yaml.SafeLoader("").construct_object(node, deep=True))
                rules.append((f"{source}, line {line}", rule))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else line
        raise InvalidRule(f"{source}, line {line}, is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidRule(f"{source}, line {line}: {' '.join(str(error).split())}") from None
    if not rules:
        raise InvalidRule(
            f"{source} holds no rule. Write one as `- {{rule: unique, columns: id}}`."
        )
    return rules


def documents(text: str) -> Iterator[yaml.Node]:
    yield from yaml.compose_all(text, yaml.SafeLoader)


def misreadings(document: yaml.Node, of_values: bool = True) -> Iterator[Misreading]:
    """Give it a composed document, and construct that only if it finds nothing."""
    sizes: dict[yaml.Node, int] = {}
    repeats = 0

    def visit(node: yaml.Node, path: Path, holder: yaml.Node) -> Iterator[Misreading]:
        nonlocal repeats
        if node in sizes:  # an alias, which has no line of its own
            repeats += sizes[node]
            if repeats > MAX_YAML_REPEATS:
                problem = f"Aliases repeat more than {MAX_YAML_REPEATS:,} values. Nest fewer."
                yield Misreading(path, holder.start_mark.line + 1, problem)
            return
        sizes[node] = MAX_YAML_REPEATS + 1  # for an alias inside its own anchor
        size, seen = 1, set()
        for step, child, takes_a_switch in _children(node):
            if isinstance(node, yaml.MappingNode) and takes_a_switch is None:
                if step in seen:
                    problem = (
                        f"The key {step!r} appears twice, and YAML would drop the first. Join "
                        "them, or put a '-' before each rule."
                    )
                    yield Misreading((*path, step), child.start_mark.line + 1, problem)
                seen.add(step)
            if (
                of_values
                and isinstance(child, yaml.ScalarNode)
                and (why := _why(child, step, takes_a_switch))
            ):
                yield Misreading((*path, step), child.start_mark.line + 1, why)
            yield from visit(child, (*path, step), node)
            size += sizes[child]
        sizes[node] = size

    return visit(document, (), document)


def _children(node: yaml.Node) -> Iterator[tuple[str | int, yaml.Node, bool | None]]:
    """Each one's step in the path, and whether `yes` can mean true there. None for a key."""
    if isinstance(node, yaml.SequenceNode):
        yield from ((index, item, False) for index, item in enumerate(node.value))
    elif isinstance(node, yaml.MappingNode):
        is_rule = any(key.value == "rule" for key, _ in node.value)
        for key, item in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            yield name, key, None
            yield name, item, name in SWITCHES or not is_rule


def _why(node: yaml.ScalarNode, step: str | int, takes_a_switch: bool | None) -> str | None:
    kind, text = node.tag.rpartition(":")[2], node.value.lower()
    if kind == "str":
        if step in ("min", "max") and not node.style and _LOCAL_DATE.match(text):
            return f"{node.value} is not a date to YAML or DuckDB. Write it as YYYY-MM-DD."
        return None
    try:
        value = yaml.SafeLoader("").construct_object(node)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError):
        return None if kind == "merge" else f"YAML can't read {node.value}. Put it in quotes."
    if kind == "bool":
        as_it_looks = bool(takes_a_switch) or text in ("true", "false")
    elif kind in ("int", "float") and not text.endswith((".inf", ".nan")):
        as_it_looks = bool(_DECIMAL.fullmatch(text)) and Decimal(text) == Decimal(repr(value))
    else:
        as_it_looks = not (kind == "timestamp" and _BELOW_MICROSECONDS.search(text))
    return None if as_it_looks else f"YAML would read {node.value} as {value}. Put it in quotes."
