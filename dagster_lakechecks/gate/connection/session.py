"""The user's connection as the session of a passage, which it shares with the checks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import duckdb

from dagster_lakechecks.catalog.config import Setting
from dagster_lakechecks.catalog.database import OWN_SETTINGS, Database, Session, use_schema
from dagster_lakechecks.catalog.tables import list_temporaries
from dagster_lakechecks.sql.quoting import identifier, literal


class UsersSession(Session):
    """It keeps the user's settings and temporary objects until `clear`."""

    def _set_up(self) -> None:
        pass

    def begin(self) -> int:
        self.connection.execute("BEGIN")
        return self.snapshot()

    @contextmanager
    def users_names(self) -> Iterator[None]:
        yield


@contextmanager
def lent(database: Database, connection: duckdb.DuckDBPyConnection) -> Iterator[Session]:
    """Afterwards the connection has the settings that it had."""
    before = settings_of(connection)
    try:
        yield UsersSession(database, connection)
    finally:
        restore(connection, before)


def settings_of(connection: duckdb.DuckDBPyConnection) -> dict[str, Setting]:
    """The settings that `clear` changes."""
    names = [*OWN_SETTINGS, "search_path"]
    asked = ", ".join(f"current_setting({literal(name)})" for name in names)
    return dict(zip(names, connection.execute(f"SELECT {asked}").fetchall()[0], strict=True))


def restore(connection: duckdb.DuckDBPyConnection, settings: Mapping[str, Setting]) -> None:
    for name, value in settings.items():
        with suppress(duckdb.Error):  # the schema may be gone
            connection.execute(f"SET SESSION {name} = {literal(value)}")


def clear(session: Session, may_have_macros: bool) -> None:
    """Take away all that could stand in for the lake inside a check. A rollback brings it back."""
    for kind, name in list_temporaries(session.connection, may_have_macros):
        session.execute(f"DROP {kind} temp.main.{identifier(name)}")
    session.use_own_settings()
    use_schema(session.connection, session.alias, "main")
