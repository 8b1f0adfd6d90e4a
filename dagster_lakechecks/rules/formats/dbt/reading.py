"""`rules.from_dbt`."""

import os
from collections.abc import Iterable, Mapping
from graphlib import CycleError
from pathlib import Path
from typing import Any

from dagster_lakechecks.model.errors import InvalidRule
from dagster_lakechecks.model.typed import require_type
from dagster_lakechecks.rules.formats import documents
from dagster_lakechecks.rules.formats.dbt.jinja import ADVICE
from dagster_lakechecks.rules.formats.dbt.manifest import Manifest
from dagster_lakechecks.rules.formats.dbt.project import DbtProject, files_in
from dagster_lakechecks.rules.formats.dbt.schema_files import SchemaFiles
from dagster_lakechecks.rules.formats.dbt.sections import SECTIONS, Section
from dagster_lakechecks.rules.formats.imported import Imported, Unenforced

_WANTED = "dbt's target/manifest.json, a schema file, or a project's folder"
_UNIT_TEST = "A unit test runs a model on made-up rows, and says nothing about a table."
_YAML = (".yml", ".yaml")


def from_dbt(path: str | os.PathLike[str], *, schema: str | None = None) -> Imported:
    """Read dbt's tests, contract constraints and source freshness as rules.

    Each rule has its test's name, and passes, warns or fails when the test would. dbt need not be
    installed.

    Args:
        path: A `manifest.json`, a schema file, or a folder: a project, or its `models`. Only a
            manifest from `dbt compile` has the SQL of singular and custom tests.
        schema: dbt's target schema. A manifest knows it, and schema files don't.

    Returns:
        A mapping from each table to its rules. What can't be enforced is named in a warning, and in
        the mapping's `unenforced`, each with its `clause` and `reason`.

    Example:
        tests = rules.from_dbt("models/schema.yml")
        lake.add_checks("orders", tests["orders"])
    """
    require_type("path", path, str | os.PathLike)
    require_type("schema", schema, str | None)
    return read(Path(path), schema).with_warning()


def read(path: Path, schema: str | None = None) -> Imported:
    """`schema` is that of the tables for which the file names none."""
    if path.is_dir():
        project = DbtProject.around(path)
        if project and project.root == path.resolve():
            files = project.files("model seed snapshot test macro", *_YAML)
        else:
            files = files_in(path, *_YAML)
        loaded = {file: documents.load(file, as_typed=False) for file in files}
        if not any(map(_is_schema_file, loaded.values())):
            raise InvalidRule(f"{path} holds no schema file of dbt's. Give {_WANTED}.")
        return _of_schema_files(loaded, schema, project, whole=True)
    document = documents.load(path, as_typed=False)  # its values must mean what they do to dbt
    if _is_schema_file(document):
        return _of_schema_files({path: document}, schema, DbtProject.around(path), whole=False)
    if documents.looks_like(document) != ("dbt", "a dbt manifest"):
        raise documents.wrong_kind(path, document, _WANTED)
    try:
        manifest, imported = Manifest(document), Imported("dbt")
        _fill(imported, manifest, manifest.tables)
        units = (document.get("unit_tests") or {}).values()
        imported.unenforced += [Unenforced(unit["name"], _UNIT_TEST) for unit in units]
    except (LookupError, TypeError, AttributeError, CycleError) as error:
        # dbt writes it, so it is not checked key by key as a schema file is.
        raise InvalidRule(f"{path} is not as dbt writes a manifest ({error!r}). {ADVICE}") from None
    return imported


def _is_schema_file(document: Any) -> bool:
    """A dbt_project.yml has `models` too, and a manifest `sources`."""
    if documents.looks_like(document)[1] not in ("a dbt schema file", "a file of another tool"):
        return False
    return not document.keys().isdisjoint(SECTIONS)


def _of_schema_files(
    loaded: Mapping[Path, Any], schema: str | None, project: DbtProject | None, whole: bool
) -> Imported:
    imported, files = Imported("dbt"), SchemaFiles(schema)
    left_out = imported.unenforced
    for path, document in loaded.items():
        if _is_schema_file(document):
            file = Section(str(path), document, left_out)
            files.add(file)
            left_out += [Unenforced(unit.name, _UNIT_TEST) for unit in file.each("unit_tests")]
        elif document and not isinstance(document, Mapping):
            raise documents.wrong_kind(path, document, _WANTED)
        if isinstance(document, Mapping):
            Section(str(path), document, left_out).note_stray_keys()
    macros = dict(enumerate(project.macros())) if project else {}
    manifest = Manifest({"nodes": files.with_models_that_are_only_named(), "macros": macros})
    _fill(imported, manifest, files.nodes)
    if project:
        left_out += [Unenforced(each, f"It is not applied. {ADVICE}") for each in project.configs()]
    if project and whole:
        left_out += [Unenforced(test, f"It is not read. {ADVICE}") for test in project.tests()]
    return imported


def _fill(imported: Imported, manifest: Manifest, described: Iterable[str]) -> None:
    """A table with no test is there too, so that its last rule goes when its last test does."""
    for id_ in described:
        if table := manifest.tables.get(id_):
            imported.add(table.schema, table.name)
    for test in manifest.tests:
        with imported.clause(test.name):
            rules = manifest.rules(test)
            table = manifest.tables[str(test.owner)]
            imported.add(table.schema, table.name, rules)
