"""Handing credentials to DuckDB, and keeping them out of messages."""

import logging
import re
import time
from urllib.parse import quote, unquote

import duckdb

from dagster_lakechecks.catalog import credentials, extensions
from dagster_lakechecks.catalog.config import LakeConfig
from dagster_lakechecks.catalog.postgres import Postgres, secret_parameters
from dagster_lakechecks.catalog.storage import OWN_PREFIX, Secret, parameter_of
from dagster_lakechecks.model.errors import LakeUnavailable
from dagster_lakechecks.sql.quoting import identifier

log = logging.getLogger(__name__)

POSTGRES_SECRET = f"{OWN_PREFIX}catalog"

_SECONDS_BETWEEN_RENEWALS = 60.0
_SHORT = 8
"""A shorter value, such as a secret's `timeout` of 1, is hidden only where it stands alone."""
_SIGNS_OF_BAD_SYNTAX = (
    "connection info string",
    "connection option",
    "in URI",
    "URI query parameter",
    "percent-encoded",
)


def create_secrets(connection: duckdb.DuckDBPyConnection, config: LakeConfig) -> None:
    secrets = dict(config.storage_secrets)
    if isinstance(postgres := config.catalog, Postgres):
        secrets[POSTGRES_SECRET] = {"type": "postgres", **secret_parameters(postgres)}
    for name, secret in secrets.items():
        try:
            extensions.execute(connection, *_creation(name, secret))
            continue
        except duckdb.Error as error:
            cause = one_line(redact(str(error), config))
        raise LakeUnavailable(f"DuckDB could not make the secret {name!r}: {cause}")


class Renewal:
    """Keeps what a credential chain has found from expiring.

    DuckDB looks again after a 403, but Amazon answers an expired token with 400. A transaction
    keeps the secrets with which it began.
    """

    def __init__(self, config: LakeConfig) -> None:
        self._config, self._renewed = config, time.monotonic()
        self._secrets = {
            name: secret
            for name, secret in config.storage_secrets.items()
            if parameter_of(secret, "provider") == "credential_chain"
        }

    def run_if_due(self, root: duckdb.DuckDBPyConnection) -> None:
        if time.monotonic() - self._renewed < _SECONDS_BETWEEN_RENEWALS:
            return
        self._renewed = time.monotonic()
        for name, secret in self._secrets.items():
            try:
                with root.cursor() as cursor:
                    cursor.execute(*_creation(name, secret))
            except duckdb.Error as error:  # the old credentials may still be good
                cause = redact(str(error), self._config)
                log.warning("The secret %r was not renewed: %s", name, cause)


def redact(text: str, config: LakeConfig) -> str:
    if isinstance(config.catalog, str) and config.backend == "postgres":
        # Where a password is not quoted properly, libpq takes pieces of it for other options.
        if any(sign in text for sign in _SIGNS_OF_BAD_SYNTAX):
            return "The connection string is malformed. Quote its values, or use Postgres(…)."
        text = text.replace(config.target.partition(":")[2] or "\0", "…")
    for secret in sorted(_secret_values(config), key=len, reverse=True):
        edge = r"\b" * (len(secret) < _SHORT and secret.isalnum())
        text = re.sub(edge + re.escape(secret) + edge, "***", text)
    if config.backend == "postgres":  # DuckDB quotes its connection string, and escapes a password
        text = credentials.scrub_connection_string(text)
    return credentials.scrub(text)


def one_line(message: str) -> str:
    """DuckDB's message on one line, without the SQL that it quotes at the end."""
    return " ".join(message.partition("\n\nLINE ")[0].split())


def _creation(name: str, secret: Secret) -> tuple[str, list[object]]:
    given = {key: value for key, value in secret.items() if value is not None}
    markers = ", ".join(f"{identifier(key)} ?" for key in given)
    statement = f"CREATE OR REPLACE TEMPORARY SECRET {identifier(name)} ({markers})"
    return statement, list(given.values())


def _secret_values(config: LakeConfig) -> set[str]:
    values: set[str] = set()

    def note(text: str) -> str:
        values.add(text)
        for part in credentials.held_in(text):
            part = part.strip("'")
            values.update([part, unquote(part), unquote(part.partition("&")[0])])
        return text

    catalog = vars(config.catalog) if isinstance(config.catalog, Postgres) else config.catalog
    options = {**vars(config), "catalog": catalog, "secrets": config.storage_secrets}
    credentials.replace_each(options, note)
    return {spelling for value in values if value for spelling in (value, quote(value, safe=""))}
