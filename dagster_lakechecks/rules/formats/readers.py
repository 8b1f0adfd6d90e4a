"""Reading a file that may be dbt's or a contract."""

from pathlib import Path

from dagster_lakechecks.rules.formats import documents
from dagster_lakechecks.rules.formats.dbt import reading as dbt
from dagster_lakechecks.rules.formats.imported import Imported
from dagster_lakechecks.rules.formats.odcs import reading as odcs


def read(path: Path, schema: str | None = None) -> Imported:
    """A folder is dbt's. `schema` is that of the tables for which the file names none."""
    if path.is_dir():
        return dbt.read(path, schema)
    document = documents.load(path, as_typed=False)
    if (kind := documents.looks_like(document)[0]) is None:
        wanted = "an ODCS contract, or dbt's manifest.json, schema.yml or folder"
        raise documents.wrong_kind(path, document, wanted)
    return {"dbt": dbt.read, "odcs": odcs.read}[kind](path, schema)
