"""A PostgreSQL catalog, and how libpq is told of it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote

from dagster_lakechecks.catalog.credentials import is_variable
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.model.validation import require_choice

SslMode = Literal["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]

# Without these, a server that has vanished is waited for for hours.
_CONNECTION_DEFAULTS = {
    "connect_timeout": 30,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
_ARGUMENTS = ("host", "port", "database", "user", "password", "sslmode")
_ALIASES = {"dbname": "database", "hostname": "host", "username": "user"}


@typed
@dataclass(frozen=True, kw_only=True)
class Postgres:
    """A PostgreSQL catalog, for `catalog=` of a `Lake` or a `LakeResource`.

    It needs the extra `postgres`. In a `LakeResource`, any value can be a `dg.EnvVar`. No password
    is shown in an error, a repr or Dagster's config. Behind PgBouncer in transaction mode, loads
    run one at a time, and the pool needs 5 connections, plus one for each reader.

    Args:
        host: The server's name or address, or the folder of its socket.
        database: A database that exists. DuckLake's tables are made in it.
        user: The role to connect as.
        password: Its password. Without one, libpq looks in `PGPASSWORD` and `~/.pgpass`.
        port: The server's port.
        schema: The schema that holds DuckLake's tables, so that one database can serve many
            lakes. The default is `public`.
        sslmode: "disable", "allow", "prefer", "require", "verify-ca" or "verify-full".
        parameters: Other connection parameters of libpq, such as `sslrootcert`,
            `application_name` or `options`. They override the defaults, which are
            `connect_timeout=30` and keepalives that notice a lost server within a minute.

    Example:
        catalog = Postgres(
            host="db.example.com",
            database="lake",
            user="loader",
            password=os.environ["LAKE_PASSWORD"],
            sslmode="verify-full",
            parameters={"sslrootcert": "/etc/ssl/db-ca.pem"},
        )
        lake = Lake(catalog=catalog, data_path="s3://bucket/lake/")
    """

    host: str
    database: str
    user: str
    password: str | None = field(default=None, repr=False)
    port: int | None = 5432
    schema: str | None = None
    sslmode: str | None = None
    parameters: Mapping[str, str | int] = field(default_factory=dict, repr=False, hash=False)

    def __post_init__(self) -> None:
        for name in ("host", "database", "user"):
            if not getattr(self, name):
                raise ConfigError(f"Postgres needs a {name}. Is its variable set?")
        if self.sslmode is not None and not is_variable(self.sslmode):
            require_choice("sslmode", self.sslmode, SslMode)
        for name in self.parameters:
            if not re.fullmatch("[a-z_]+", name):  # it is not shown, since it may hold a value
                raise ConfigError("Each key of parameters must be a libpq name, like sslrootcert.")
            if (own := _ALIASES.get(name, name)) in _ARGUMENTS:
                raise ConfigError(f"Give {name} as Postgres({own}=…), and not in parameters.")


def secret_parameters(postgres: Postgres) -> dict[str, str | int | None]:
    """For DuckDB's secret, which quotes them for libpq and keeps them out of its errors."""
    own = {name: getattr(postgres, name) for name in _ARGUMENTS}
    return {**_CONNECTION_DEFAULTS, **own, **postgres.parameters}


def connection_string(catalog: Postgres | str, options: str = "") -> str:
    """What libpq gets besides the secret. The user's own `options` follow these, and so win.

    The application's name is also how `postgres_lock` tells a server from a pooler.
    """
    text, given = ("", catalog.parameters) if isinstance(catalog, Postgres) else (catalog, {})
    added = {"fallback_application_name": given.get("fallback_application_name", "lakechecks")}
    if options:
        added["options"] = f"{options} {given.get('options', os.environ.get('PGOPTIONS', ''))}"
    # Where a string names a parameter twice, libpq takes the last.
    if url := re.fullmatch(r"(postgres(?:ql)?://(?:[^@/]*@)?[^?]*)\??(.*)", text, re.DOTALL):
        pairs = [f"{name}={quote(str(value).strip())}" for name, value in added.items()]
        return f"{url[1]}?{'&'.join(filter(None, [*pairs, url[2]]))}"
    escaped = {name: re.sub(r"['\\]", r"\\\g<0>", str(value)) for name, value in added.items()}
    return "".join(f"{name}='{value}' " for name, value in escaped.items()) + text
