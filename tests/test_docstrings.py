"""`help()` is enough: each public name explains its arguments, and its example is true."""

import contextlib
import dataclasses
import datetime
import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import dagster as dg
import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from dagster.components.testing import create_defs_folder_sandbox

import dagster_lakechecks as lc
from dagster_lakechecks import rules, testing
from dagster_lakechecks.model.names import TableName
from tests.test_released_names import EXPORTED, MODULES, classes, is_ours, members, parameters

IMPORTS = {
    **{name.removeprefix("testing."): v for name, v in EXPORTED.items() if "rules." not in name},
    **{"contextlib": contextlib, "dg": dg, "duckdb": duckdb, "pa": pa, "pd": pd},
    **{"date": datetime.date, "timedelta": datetime.timedelta, "TableName": TableName},
}
FILES = {
    "models/schema.yml": "models: [{name: orders, columns: [{name: id, data_tests: [not_null]}]}]",
    "orders.odcs.yaml": "{apiVersion: v3.1.0, kind: DataContract, "
    "schema: [{name: orders, properties: [{name: id, required: true}]}]}",
}


def is_anothers(kind, name):
    """A hook that Dagster calls, or a method of DuckDB's connection. They document their own."""
    if kind.__name__ == "GatedConnection":
        return hasattr(duckdb.DuckDBPyConnection, name)
    is_called_by_users = name in ("configure_at_launch", "get_connection")
    inherited = any(hasattr(base, name) for base in kind.__mro__ if not is_ours(base))
    return inherited and not is_called_by_users


def public():
    yield from ((module.__name__, module) for module in MODULES.values())
    yield from ((name, value) for name, value in EXPORTED.items() if inspect.isfunction(value))
    for kind in dict.fromkeys(classes().values()):
        yield kind.__name__, kind
        for name in members(kind):
            member = getattr(kind, name, None)
            is_code = callable(member) or isinstance(member, property | cached_property)
            if is_code and not name.startswith("_") and not is_anothers(kind, name):
                yield f"{kind.__name__}.{name}", member


PUBLIC = dict(public())


def text_of(value):
    return inspect.cleandoc(value.__doc__ or "")


def explained(value):
    """The names before the colon in the entries of `Args:` and the like."""
    heads = re.findall(r"^    ([\w*, ]+): ", text_of(value).partition("\nExample:")[0], re.M)
    return {name.lstrip("*") for head in heads for name in head.split(", ")}


def example_of(value):
    return textwrap.dedent(text_of(value).partition("\nExample:\n")[2])


def arguments(value):
    if dataclasses.is_dataclass(value):
        return {field.name for field in dataclasses.fields(value)}
    if value in (lc.LakeResource, lc.LakeIOManager):
        own = {field.alias or name for name, field in value.model_fields.items()} - {"database"}
        return own - explained(lc.Lake) if value is lc.LakeResource else own
    if inspect.isclass(value) and issubclass(value, tuple):
        return set(value._fields)
    if (inspect.isroutine(value) and callable(value)) or value in (lc.Lake, testing.Sandbox):
        return set(inspect.signature(value).parameters) - {"self"}
    return set()


def needs_an_example(value):
    """An error needs none, nor does a value that is only returned: its method has one."""
    if inspect.isclass(value):
        return value in EXPORTED.values() and not issubclass(value, Exception)
    return callable(value) or inspect.ismodule(value)


def needs_a_service(value):
    """dbt, or the server or the store that a class of credentials names. It is never contacted."""
    is_credentials = getattr(value, "__module__", "").startswith("dagster_lakechecks.catalog.")
    return is_credentials or value is lc.LakeResource.stream_dbt


def test_each_public_name_has_a_docstring_with_its_arguments_and_an_example():
    faults = {}
    for name, value in PUBLIC.items():
        text = text_of(value)
        found = sorted(arguments(value) - explained(value))
        found += ["a summary"] * (not text.partition("\n")[0].endswith("."))
        found += ["an example"] * (needs_an_example(value) and not example_of(value))
        found += ["no mention of the manual, which the wheel lacks"] * ("docs/" in text)
        if found:
            faults[name] = found
    assert faults == {}


@pytest.mark.parametrize("shown", [lc.LakeResource, lc.LakeIOManager, lc.LakeComponent])
def test_what_dagster_shows_as_markdown_keeps_its_lines(shown):
    """Without a blank line before it, an indented block runs together as one paragraph."""
    assert re.findall(r"^\w+:\n ", text_of(shown), re.M) == []


def test_shared_options_are_explained_in_one_place():
    shared = {name: rules for name in PUBLIC if name.startswith("rules.")}
    shared |= dict.fromkeys(["Lake.write", "Transaction.write", "lake_table"], lc.Lake.write)
    for name, home in shared.items():
        options = {word.rstrip("!") for word in parameters(PUBLIC[name])} - {"*", "*args"}
        assert options - explained(PUBLIC[name]) - explained(home) == set(), name


@pytest.mark.e2e
@pytest.mark.parametrize(
    "name", [n for n, v in PUBLIC.items() if example_of(v) and v is not lc.LakeComponent]
)
def test_an_example_runs(name, tmp_path, monkeypatch, request):
    example = compile(example_of(PUBLIC[name]), name, "exec")
    if needs_a_service(PUBLIC[name]):
        return
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    for file, text in FILES.items():
        Path(file).parent.mkdir(exist_ok=True)
        Path(file).write_text(text)
    names = dict(IMPORTS)
    exec(example_of(lc.Lake), names)
    with names["lake"]:
        exec(example, names)
        for test in (value for key, value in names.items() if key.startswith("test_")):
            test(*map(request.getfixturevalue, inspect.signature(test).parameters))
    names["lake"].close()


@pytest.mark.e2e
@pytest.mark.filterwarnings("ignore::UserWarning")  # the project has no lake yet
def test_the_components_example_loads():
    with create_defs_folder_sandbox() as project:
        (project.defs_folder_path / "lake").mkdir()
        (project.defs_folder_path / "lake" / "defs.yaml").write_text(example_of(lc.LakeComponent))
        with project.build_component_tree() as tree:
            checks = tree.build_defs().get_repository_def().asset_graph.asset_check_keys
    assert [key.name for key in checks] == ["orders__id__unique"]
