"""Running a rule in Python once for the same rows, wherever they are first at hand."""

import pyarrow as pa

from dagster_lakechecks.catalog.database import Session, unique_name
from dagster_lakechecks.checking.change import Measured
from dagster_lakechecks.rulebook.book import Entry
from dagster_lakechecks.rules.kinds._kind import FunctionKind, Measurement


def measure(session: Session, entry: Entry, relation: str, measured: Measured) -> Measurement:
    assert isinstance(entry.kind, FunctionKind)
    if (key := (entry.name, relation)) not in measured:
        measured[key] = entry.kind.of_rows(session.connection, f"FROM {relation}")
    return measured[key]


def as_table(session: Session, rows: pa.Table) -> str:
    """A name by which SQL reads the rows that a function has returned."""
    session.connection.register(name := unique_name("returned"), rows)
    return name
