"""What counts as a credential. Messages and Dagster's config both go by this."""

import re
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any

from dagster_lakechecks.model.errors import ConfigError
from dagster_lakechecks.model.names import fold

_CARRIERS = ("catalog", "postgres", "s3", "attach_options", "settings", "connection_config")
"""The options whose keys can mark a credential. Elsewhere such a key may be a check's name."""
_SECRET_NAME = re.compile("password|secret|key|token|connection_string|header", re.IGNORECASE)
_HARMLESS_IN_A_SECRET = re.compile(
    "type|provider|scope|chain|profile|refresh|validation|region|endpoint|url_style|use_ssl|"
    "verify_ssl|url_compatibility_mode|requester_pays|account_name|host|port|database|user"
)

_FOR_LIBPQ = (
    r"(?:password|oauth_client_secret|scram_(?:client|server)_key)\s*=\s*"
    r"('(?:[^'\\]|\\.)*'|(?:\\.|\S)+)"
)
_IN_QUERY = r"[?&][\w-]*(?:sig|signature|key|key_id|token|secret|credential)=([^&;\s'\"]+)"
_IN_AZURE_TEXT = r"\b(?:AccountKey|SharedAccessSignature)=([^;\s'\"]+)"
_IN_OPTION = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (_FOR_LIBPQ, r"://[^:/@]*:(.+)@", _IN_QUERY, _IN_AZURE_TEXT)
]
_IN_MESSAGE = re.compile(rf"://[^:/@\s]*:([^/\s]+)@|{_IN_QUERY}|{_IN_AZURE_TEXT}", re.IGNORECASE)


def replace_each(options: Any, replacement: Callable[[str], str], at: tuple[str, ...] = ()) -> Any:
    """A lake's options, with a replacement for each value that is a credential or holds one."""
    if isinstance(options, Mapping):
        if names_a_variable(options):
            return options
        return {k: replace_each(v, replacement, (*at, fold(str(k)))) for k, v in options.items()}
    if type(options) in (list, tuple):
        return [replace_each(item, replacement, at) for item in options]
    if isinstance(options, bool) or is_variable(options):
        return options
    if isinstance(options, str | int | float) and options != "":
        text = str.__str__(options) if isinstance(options, str) else str(options)
        return replacement(text) if _is_named_as_one(at) or held_in(text) else options
    return options


def is_variable(value: object) -> bool:
    """Dagster's EnvVar passes for text or a number, but holds only a name."""
    return hasattr(value, "env_var_name")


def refuse_variables(value: Any, option: str = "") -> None:
    """Where nothing would read a variable, its name would be taken for its value."""
    if is_variable(value):
        raise ConfigError(
            f"{option} holds a dg.EnvVar, which only a LakeResource reads. Give "
            f"os.environ[{value.env_var_name!r}] instead."
        )
    if isinstance(value, Mapping) or is_dataclass(value):
        for name, item in (value if isinstance(value, Mapping) else vars(value)).items():
            refuse_variables(item, option or name)
    elif isinstance(value, list | tuple):
        for item in value:
            refuse_variables(item, option)


def names_a_variable(value: Mapping[Any, Any]) -> bool:
    """`{"env": NAME}` is an environment variable, in YAML and in Dagster's run config."""
    return value.keys() == {"env"} and isinstance(value["env"], str)


def held_in(text: str) -> list[str]:
    """The credentials within a URL or a connection string."""
    return [found for pattern in _IN_OPTION for found in pattern.findall(text)]


def scrub(message: str) -> str:
    """Without the credentials that show by their form, such as a URL's signature."""
    return _IN_MESSAGE.sub(_blank, message)


def scrub_connection_string(message: str) -> str:
    """Without the values of libpq's secret parameters, such as `password=…`."""
    return re.sub(_FOR_LIBPQ, _blank, message)


def _blank(found: re.Match[str]) -> str:
    start, end = found.span(found.lastindex or 0)
    return f"{found.string[found.start() : start]}***{found.string[end : found.end()]}"


def _is_named_as_one(at: tuple[str, ...]) -> bool:
    option, *within = at
    if option == "secrets":
        return not (len(within) == 2 and _HARMLESS_IN_A_SECRET.fullmatch(within[1]))
    return option in _CARRIERS and any(map(_SECRET_NAME.search, within))
