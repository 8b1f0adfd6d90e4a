"""Handing credentials to DuckDB, and keeping them out of messages."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

import duckdb

from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.catalog.postgres import Postgres
from dagster_lakechecks.catalog.storage import S3

POSTGRES_SECRET = "lakechecks_catalog"

_PASSWORD = r"password\s*=\s*('(?:[^'\\]|\\.)*'|\S+)"
_PASSWORD_IN_CATALOG = re.compile(rf"{_PASSWORD}|://[^:/@]*:(.+)@")
_SIGNS_OF_BAD_SYNTAX = (
    "connection info string",
    "connection option",
    "in URI",
    "URI query parameter",
    "percent-encoded",
)
_SECRET_OPTION = re.compile("password|secret|key|token", re.IGNORECASE)


def create_secrets(connection: duckdb.DuckDBPyConnection, config: LakeConfig) -> None:
    if isinstance(postgres := config.catalog, Postgres):
        names = ("host", "port", "database", "user", "password")
        _create(connection, POSTGRES_SECRET, "postgres", {n: getattr(postgres, n) for n in names})
    if config.s3:
        _create(connection, "lakechecks_storage", "s3", _s3_parameters(config.s3))


def redact(text: str, config: LakeConfig) -> str:
    if isinstance(config.catalog, str) and config.backend == "postgres":
        # Where a password is not quoted properly, libpq takes pieces of it for other options.
        if any(sign in text for sign in _SIGNS_OF_BAD_SYNTAX):
            return "The connection string is malformed. Quote its values, or use Postgres(…)."
        text = text.replace(config.target.partition(":")[2] or "\0", "…")
    for secret in sorted(_secret_values(config), key=len, reverse=True):
        text = text.replace(secret, "***")
    # DuckDB quotes its connection string, in which a password is escaped.
    return re.sub(_PASSWORD, "password=***", text) if config.backend == "postgres" else text


def _s3_parameters(s3: S3) -> dict[str, object]:
    parameters: dict[str, object] = dict(vars(s3))
    if s3.endpoint:
        scheme, _, address = s3.endpoint.rpartition("://")
        parameters["endpoint"] = address.rstrip("/")
        parameters["use_ssl"] = scheme != "http" if s3.use_ssl is None else s3.use_ssl
        parameters["url_style"] = s3.url_style or "path"
    return parameters


def _create(
    connection: duckdb.DuckDBPyConnection, name: str, kind: str, parameters: Mapping[str, object]
) -> None:
    given = {key: value for key, value in parameters.items() if value is not None}
    markers = "".join(f", {key} ?" for key in given)
    connection.execute(
        f"CREATE OR REPLACE TEMPORARY SECRET {name} (TYPE {kind}{markers})", list(given.values())
    )


def _secret_values(config: LakeConfig) -> set[str]:
    values: list[object] = []
    if isinstance(config.catalog, Postgres):
        values.append(config.catalog.password)
    elif config.catalog:
        for found in _PASSWORD_IN_CATALOG.finditer(config.catalog):
            password = (found[1] or found[2]).strip("'")
            values += [password, unquote(password), unquote(password.partition("&")[0])]
    if config.s3:
        values += [config.s3.key_id, config.s3.secret, config.s3.session_token]
    options = {**config.attach_options, **config.settings}
    values += [value for name, value in options.items() if _SECRET_OPTION.search(name)]
    secrets = {value for value in values if isinstance(value, str) and value}
    return secrets | {quote(secret, safe="") for secret in secrets}
