"""The stores that can hold a lake's files, and credentials for them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from dagster_lakechecks.catalog.credentials import held_in, is_variable
from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import fold
from dagster_lakechecks.model.typed import typed
from dagster_lakechecks.model.validation import require_choice

Secret = Mapping[str, str | int | float | bool | Sequence[str] | Mapping[str, str] | None]
"""The parameters of DuckDB's CREATE SECRET."""

OWN_PREFIX = "lakechecks_"
"""How the names of the library's own secrets begin."""

_STORES = {"s3a": "s3", "s3n": "s3", "gs": "gcs", "az": "azure", "abfs": "azure", "abfss": "azure"}


@typed
@dataclass(frozen=True, kw_only=True)
class S3:
    """Credentials for Amazon S3 or a compatible store. It needs the extra `s3`.

    Give keys, or `chain` or `profile` to have AWS's SDK find them. With none of these, no IAM
    role is looked for. In a `LakeResource`, any text can be a `dg.EnvVar`.

    Args:
        key_id: The access key's id. Give it together with `secret`.
        secret: The secret access key.
        session_token: The token that comes with temporary keys.
        chain: Where to look for credentials. "default" is AWS's own order, which ends with the
            IAM role of the container or machine. Or list DuckDB's sources, as in "env;config".
            What was found is renewed between transactions, and when the store answers 403.
        profile: The profile in AWS's config files that has the credentials.
        region: The bucket's region.
        endpoint: `host:port` or a URL, for a store other than Amazon's.
        url_style: "path" or "vhost". With an `endpoint`, the default is "path".
        use_ssl: Whether to use HTTPS. It does, unless `endpoint` starts with `http://`.

    Example:
        Lake(catalog=catalog, data_path="s3://bucket/lake/", s3=S3(chain="default"))
    """

    key_id: str | None = field(default=None, repr=False)
    secret: str | None = field(default=None, repr=False)
    session_token: str | None = field(default=None, repr=False)
    chain: str | None = None
    profile: str | None = None
    region: str | None = None
    endpoint: str | None = None
    url_style: str | None = None
    use_ssl: bool | None = None

    def __post_init__(self) -> None:
        if bool(self.key_id) != bool(self.secret):
            raise ConfigError("S3 needs key_id and secret together. Are both variables set?")
        if (self.key_id or self.session_token) and (self.chain or self.profile):
            raise ConfigError("Give S3 either keys, or a chain or profile that finds them.")
        if "@" in (self.endpoint or ""):
            raise ConfigError("S3's endpoint holds credentials. Give them as key_id and secret.")
        if self.url_style is not None and not is_variable(self.url_style):
            require_choice("url_style", self.url_style, Literal["path", "vhost"])


def as_secret(s3: S3) -> Secret:
    secret = {"type": "s3", **vars(s3), "chain": None, "profile": s3.profile or None}
    if s3.chain or s3.profile:
        chain = None if s3.chain == "default" else s3.chain or None
        secret.update(provider="credential_chain", refresh="auto", chain=chain)
        secret.update(key_id=None, secret=None, session_token=None)  # even "" would win
    if s3.endpoint:
        scheme, _, address = s3.endpoint.rpartition("://")
        secret["endpoint"] = address.rstrip("/")
        secret["use_ssl"] = scheme != "http" if s3.use_ssl is None else s3.use_ssl
        secret["url_style"] = s3.url_style or "path"
    return secret


def require_well_formed(secrets: Mapping[str, Secret]) -> None:
    """DuckDB knows which parameters each type takes, and checks that when the lake is opened."""
    if len(set(map(fold, secrets))) < len(secrets):
        raise ConfigError("Two of the secrets have names that differ only in case. Rename one.")
    for name, secret in secrets.items():
        if not name or fold(name).startswith(OWN_PREFIX):
            raise ConfigError(f"A secret can't be named {name!r}. Choose another name.")
        if not all(re.fullmatch(r"\w+", parameter) for parameter in secret):
            raise ConfigError(f"A parameter of the secret {name!r} has an invalid name.")
        if not parameter_of(secret, "type"):
            raise ConfigError(f"The secret {name!r} needs a type, such as 's3', 'gcs' or 'azure'.")


def require_plain_url(option: str, folder: object) -> None:
    """A folder's URL is stored in the catalog and shown in results."""
    if not isinstance(folder, str) or "://" not in folder:
        return
    if held_in(folder):
        raise ConfigError(f"The URL in {option} holds a credential. Give that in secrets.")
    # DuckLake would take "s3://" for a local folder named "s3:".
    if store_of(folder) != "file" and folder.partition("://")[2][:1] in ("", "/"):
        raise ConfigError(f"The URL in {option} names no bucket. Is its variable set?")


def parameter_of(secret: Secret, name: str) -> str:
    """In lower case, as DuckDB reads a type or a provider."""
    return next((fold(str(v)) for key, v in secret.items() if fold(key) == name and v), "")


def store_of(path: str) -> str:
    """The type of secret that reaches a URL, however its scheme is spelled."""
    scheme, is_url, _ = path.partition("://")
    return _STORES.get(scheme, scheme) if is_url else "file"
