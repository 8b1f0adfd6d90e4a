"""A PostgreSQL catalog, and how libpq is told of it."""

from dataclasses import dataclass, field
from typing import Literal

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.model.validation import require_choice

SslMode = Literal["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]

# Without these, a server that has vanished is waited for for hours.
_CONNECTION_DEFAULTS = (
    "connect_timeout=30 keepalives_idle=30 keepalives_interval=10 keepalives_count=3"
)


@typed
@dataclass(frozen=True, kw_only=True)
class Postgres:
    """A PostgreSQL catalog. `schema` holds DuckLake's tables, so a database can serve many."""

    host: str
    database: str
    user: str
    password: str | None = field(default=None, repr=False)
    port: int | None = 5432
    schema: str | None = None
    sslmode: str | None = None

    def __post_init__(self) -> None:
        for name in ("host", "database", "user"):
            if not getattr(self, name):
                raise ConfigError(f"Postgres needs a {name}. Is its variable set?")
        if self.sslmode is not None:
            require_choice("sslmode", self.sslmode, SslMode)


def connection_string(postgres: Postgres) -> str:
    """What DuckDB's secret for the server does not hold."""
    sslmode = f" sslmode={postgres.sslmode}" if postgres.sslmode else ""
    return f"{_CONNECTION_DEFAULTS}{sslmode}"
