"""Reading the files that people hand to the command."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

import yaml

from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.rule import Rule


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 as PowerShell writes it. Other encodings can't be told apart."""
    try:
        data = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise ConfigError(f"{path}, line {line}, is not UTF-8. Save the file as UTF-8.") from None


def read_rules(text: str, source: str) -> list[Rule]:
    return [rule for _, rule in read_placed_rules(text, source)]


def read_placed_rules(text: str, source: str) -> list[tuple[str, Rule]]:
    """One rule or a list of them, in one YAML document or several, each with its line."""
    from dagster_lakechecks.rules.formats.mappings import from_mapping
    from dagster_lakechecks.rules.formats.yaml_rules import misreadings

    rules, line = [], 1
    try:
        loader = yaml.SafeLoader(text)
        while loader.check_node():
            document: Any = loader.get_node()
            for found in misreadings(document):
                line = found.line
                raise InvalidRule(found.problem)
            is_list = isinstance(document, yaml.SequenceNode)
            for node in document.value if is_list else [document] if document.value else []:
                line = node.start_mark.line + 1
                rule = from_mapping(loader.construct_object(node, deep=True))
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
