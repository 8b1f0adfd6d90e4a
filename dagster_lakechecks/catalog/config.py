"""Where a lake is, and how to reach it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from dagster_lakechecks.catalog.postgres import Postgres
from dagster_lakechecks.catalog.storage import (
    OWN_PREFIX,
    S3,
    Secret,
    as_secret,
    require_well_formed,
)
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.typed import typed

Backend = Literal["sqlite", "duckdb", "postgres"]
Locking = Literal["lake", "table"]
Setting = str | int | float | bool

_CATALOG_PREFIX = re.compile("(ducklake|duckdb|sqlite|postgres|postgresql|mysql|md):")


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        return Path()


@typed
@dataclass(frozen=True)
class LakeConfig:
    """Everything needed to attach a lake. docs/reference/configuration.md describes each option."""

    path: str | os.PathLike[str] | None = None
    _: KW_ONLY
    catalog: str | Postgres | None = field(default=None, repr=False)
    data_path: str | os.PathLike[str] | None = None
    s3: S3 | None = None
    secrets: Mapping[str, Secret] = field(default_factory=dict, repr=False)
    extensions: Sequence[str] = ()
    alias: str = "lake"
    schema: str = "main"
    read_only: bool = False
    attach_options: Mapping[str, Setting] = field(default_factory=dict, repr=False)
    settings: Mapping[str, Setting] = field(default_factory=dict, repr=False)
    lock_timeout: float = 600.0
    locking: Locking = "lake"
    folder: Path = field(default_factory=_current_folder, repr=False)
    """Where relative paths start. It is fixed here, or a later chdir would move the lock."""

    def __post_init__(self) -> None:
        for name in ("alias", "schema"):
            if not (isinstance(value := getattr(self, name), str) and value):
                raise ConfigError(f"{name}={value!r} is not valid. Give a name.")
        if (self.path is None) == (self.catalog is None):
            raise ConfigError(
                "Give exactly one of path (a folder for an embedded lake) and catalog (what "
                "follows 'ducklake:' in an ATTACH)."
            )
        if "" in (self.path, self.catalog, self.data_path):
            raise ConfigError(
                "The lake's path, catalog or data_path is empty. Is its variable set?"
            )
        if self.backend == "duckdb" and re.match(r"\s*\w+\s*=", self.target):
            raise ConfigError("catalog looks like a connection string. Put 'postgres:' before it.")
        if self.path is not None and "://" in os.fspath(self.path):
            raise ConfigError(
                "path is a local folder. For object storage use catalog and data_path."
            )
        if isinstance(self.path, str) and _CATALOG_PREFIX.match(self.path):
            raise ConfigError("path is a folder, and this names a catalog. Give it as catalog.")
        if not self.target:
            raise ConfigError("DuckLake's default secret is not supported. Name the catalog.")
        if self.path is not None and self.data_path is not None:
            raise ConfigError("A lake at `path` keeps its data there. Use data_path with catalog.")
        if self.locking == "table" and self.backend != "postgres":
            raise ConfigError("locking='table' needs a PostgreSQL catalog.")
        if self.lock_timeout < 0:
            raise ConfigError(f"lock_timeout={self.lock_timeout!r} must be 0 seconds or more.")
        require_well_formed(self.secrets)
        if not all(re.fullmatch(r"\w+", name) for name in self.extensions):
            raise ConfigError("extensions takes names such as 'spatial', and no paths or URLs.")

    @property
    def storage_secrets(self) -> Mapping[str, Secret]:
        """`secrets`, with `s3` as one of them."""
        return {**self.secrets, **({f"{OWN_PREFIX}storage": as_secret(self.s3)} if self.s3 else {})}

    @property
    def target(self) -> str:
        """What follows `ducklake:`. A typed Postgres catalog keeps all of that in a secret."""
        if self.path is not None:
            return f"sqlite:{Path(self.path, 'catalog.sqlite')}"
        if isinstance(self.catalog, str):
            return self.catalog.removeprefix("ducklake:")
        return "postgres:"

    @cached_property
    def backend(self) -> Backend:
        prefix, colon, _ = self.target.partition(":")
        if "://" in self.target and prefix not in ("postgres", "postgresql"):
            raise ConfigError(
                "catalog is a URL, but not PostgreSQL's. Use 'postgresql://…', 'sqlite:file' or a "
                "local DuckDB file."
            )
        if not colon or len(prefix) == 1 or not prefix.isalnum() or prefix == "duckdb":
            return "duckdb"
        if prefix == "sqlite":
            return "sqlite"
        if prefix in ("postgres", "postgresql"):
            return "postgres"
        raise ConfigError(
            f"A {prefix!r} catalog has no lock that keeps writers apart. Use SQLite "
            "('sqlite:file'), PostgreSQL ('postgres:…') or a DuckDB file."
        )

    @cached_property
    def file(self) -> Path | None:
        """The file of a SQLite or DuckDB catalog."""
        if self.backend == "postgres":
            return None
        return self._absolute(self.target.removeprefix(f"{self.backend}:"))

    @property
    def data_location(self) -> str | None:
        """The data path in absolute form: DuckLake stores a relative one as it is."""
        if self.path is not None:
            return f"{self._absolute(self.path) / 'data'}/"
        if self.data_path is None:
            return None
        location = os.fspath(self.data_path)
        is_url = "://" in location or location.startswith("file:/")
        # DuckLake stores only one of several closing slashes.
        return re.sub("//+$", "/", location) if is_url else f"{self._absolute(location)}/"

    def _absolute(self, path: str | os.PathLike[str]) -> Path:
        return (self.folder / Path(path).expanduser()).resolve()

    def __str__(self) -> str:
        if self.path is not None:
            return os.fspath(self.path)
        if isinstance(self.catalog, Postgres):
            return f"postgres:{self.catalog.host}:{self.catalog.port}/{self.catalog.database}"
        return "the PostgreSQL catalog" if self.backend == "postgres" else self.target
