"""Loading another tool's file, and telling what it is."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import yaml

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.files import read_text
from dagster_lakechecks.rules.formats import yaml_rules

FileKind = Literal["dbt", "odcs"]

# The first whose keys are all there is what the file looks like.
_SIGNS: list[tuple[set[str], FileKind | None, str]] = [
    ({"metadata", "nodes", "macros"}, "dbt", "a dbt manifest"),
    ({"metadata", "results"}, None, "the results of a dbt run"),
    ({"metadata", "nodes", "errors"}, None, "a dbt catalog"),
    ({"dataContractSpecification"}, None, "a contract in the Data Contract Specification"),
    ({"apiVersion", "kind", "metadata"}, None, "a Kubernetes resource"),
    ({"apiVersion", "kind", "outputPorts"}, None, "a data product"),
    ({"apiVersion", "schema"}, "odcs", "an ODCS contract"),
    ({"apiVersion", "kind"}, "odcs", "an ODCS contract"),
    ({"name", "profile"}, None, "a dbt_project.yml"),
    ({"name", "config-version"}, None, "a dbt_project.yml"),
    *(({key}, "dbt", "a dbt schema file") for key in ("models", "seeds", "snapshots", "sources")),
    ({"packages"}, None, "a list of dbt packages"),
    ({"type", "attributes"}, None, "a component's defs.yaml"),
    ({"rule"}, None, "a file of rules for `lakechecks add`"),
]


def load(path: Path, *, as_typed: bool) -> Any:
    """The one YAML or JSON document of a file.

    With `as_typed`, a value that YAML would read otherwise than it looks is refused.
    """
    text = read_text(path)
    try:
        if path.suffix.lower() == ".json":
            return json.loads(text, object_pairs_hook=_each_key_once if as_typed else None)
        documents = [each for each in yaml_rules.documents(text) if each.value]
        if len(documents) > 1:
            raise InvalidRule(f"{path} holds {len(documents)} YAML documents. Give each a file.")
        for document in documents:
            for found in yaml_rules.misreadings(document, of_values=as_typed):
                raise InvalidRule(f"{path}, line {found.line}: {found.problem}")
            return yaml.SafeLoader("").construct_object(document, deep=True)
    except json.JSONDecodeError as error:
        raise InvalidRule(f"{path}, line {error.lineno}, is not valid JSON: {error.msg}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        raise InvalidRule(f"{path}{line} is not valid YAML: {error.problem}.") from None
    except InvalidRule:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InvalidRule(f"{path} can't be read: {' '.join(str(error).split())}") from None
    return None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key in (key for key, n in Counter(key for key, _ in pairs).items() if n > 1):
        raise ValueError(f"The key {key!r} appears twice, and JSON would drop the first.")
    return dict(pairs)


def looks_like(document: Any) -> tuple[FileKind | None, str]:
    """Which reader takes it, and what it is in words."""
    first = document[0] if isinstance(document, list) and document else document
    if not isinstance(first, Mapping):
        return None, "a list" if first is not document else "plain text" if document else "empty"
    for keys, kind, words in _SIGNS:
        if keys <= first.keys() and (first is document or kind is None):
            return kind, words
    if any(isinstance(value, Mapping) and "outputs" in value for value in first.values()):
        return None, "a dbt profiles.yml"
    return None, "a list" if first is not document else "a file of another tool"


def wrong_kind(path: Path, document: Any, wanted: str) -> InvalidRule:
    words = looks_like(document)[1]
    found = "is empty" if words == "empty" else f"looks like {words}"
    return InvalidRule(f"{path} {found}. Give {wanted}.")
