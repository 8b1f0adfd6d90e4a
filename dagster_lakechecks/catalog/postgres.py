"""A PostgreSQL catalog, and how libpq is told of it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import quote, unquote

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
# The two forms of a connection string.
_URL = re.compile(r"(postgres(?:ql)?://(?:[^@/]*@)?[^?]*)\??(.*)", re.DOTALL)
_PAIR = re.compile(r"(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))", re.DOTALL)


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


def application_name(catalog: Postgres | str) -> str:
    """The name that libpq gives the server as it connects."""
    given = _given(catalog)
    name = given.get("application_name", os.environ.get("PGAPPNAME"))
    return name or given.get("fallback_application_name", "lakechecks")


def connection_string(catalog: Postgres | str, options: str = "") -> str:
    """What libpq gets besides the secret. The user's own `options` follow these, and so win."""
    text, given = "" if isinstance(catalog, Postgres) else catalog, _given(catalog)
    added = {"fallback_application_name": given.get("fallback_application_name", "lakechecks")}
    if options:
        added["options"] = f"{options} {given.get('options', os.environ.get('PGOPTIONS', ''))}"
    # Where a string names a parameter twice, libpq takes the last. Ours go first where they can,
    # since an empty value at the end would swallow them.
    is_last = bool(options) and "options" in given
    if url := _URL.fullmatch(text):
        ours = "&".join(f"{name}={quote(value)}" for name, value in added.items())
        parts = (url[2].rstrip("&"), ours) if is_last else (ours, url[2])
        return f"{url[1]}?{'&'.join(filter(None, parts))}"
    escaped = {name: re.sub(r"['\\]", r"\\\g<0>", value) for name, value in added.items()}
    ours = " ".join(f"{name}='{value}'" for name, value in escaped.items())
    return f"{text} {ours}" if is_last else f"{ours} {text}"


def _given(catalog: Postgres | str) -> dict[str, str]:
    if isinstance(catalog, Postgres):
        return {name: str(value) for name, value in catalog.parameters.items()}
    if url := _URL.fullmatch(catalog):
        pairs = (pair.partition("=") for pair in url[2].split("&"))
        return {name: unquote(value) for name, _, value in pairs}
    found = _PAIR.findall(catalog)
    return {name: re.sub(r"\\(.)", r"\1", quoted or bare) for name, quoted, bare in found}
