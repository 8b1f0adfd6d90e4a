"""Credentials for the store that holds a lake's files."""

from dataclasses import dataclass, field
from typing import Literal

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.model.validation import require_choice


@typed
@dataclass(frozen=True, kw_only=True)
class S3:
    """Credentials for S3 or a compatible store. `endpoint` is `host:port`, or a URL."""

    key_id: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    region: str | None = None
    endpoint: str | None = None
    url_style: str | None = None
    use_ssl: bool | None = None

    def __post_init__(self) -> None:
        if bool(self.key_id) != bool(self.secret):
            raise ConfigError("S3 needs key_id and secret together. Are both variables set?")
        if "@" in (self.endpoint or ""):
            raise ConfigError("S3's endpoint holds credentials. Give them as key_id and secret.")
        if self.url_style is not None:
            require_choice("url_style", self.url_style, Literal["path", "vhost"])
