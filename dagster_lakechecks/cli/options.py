"""The options that commands share, and the opening of the lake that they name."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable
from dataclasses import fields
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

import click

from dagster_lakechecks.catalog.storage import S3

if TYPE_CHECKING:
    from dagster_lakechecks.gate.gate import Gate

Function = Callable[..., int]
COMMANDS: list[click.Command] = []

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    return lambda function: functools.reduce(lambda f, d: d(f), reversed(decorators), function)


def _setting(flag: str, help: str, **options: Any) -> Callable[[Any], Any]:
    """An option that an environment variable can give too."""
    variable = "LAKECHECKS_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, help=help, **options)


_lake_options = _together(
    _setting("--path", "The folder of an embedded lake.", metavar="FOLDER"),
    _setting(
        "--catalog", "Or what follows 'ducklake:' in an ATTACH. Use PGPASSWORD for a password."
    ),
    _setting("--data-path", "Where a --catalog's files are, if it does not say so itself."),
    _setting("--metadata-schema", "The PostgreSQL schema that holds DuckLake's tables."),
    _setting("--schema", "The schema of bare table names.", default="main"),
    _setting("--checks-schema", "The schema of the checks, if the lake has not stored it yet."),
    _setting("--sample", "Failing rows to show. 0 shows no values.", type=int, default=5),
    click.option("--json", "as_json", is_flag=True, help="Print JSON."),
)


def lake_command(name: str, *, writes: bool = False) -> Callable[[Function], click.Command]:
    """Make a command of a function that takes the open lake, and gives the exit code."""

    def decorate(function: Function) -> click.Command:
        @functools.wraps(function)
        def run(**given: Any) -> int:
            from dagster_lakechecks.lake import lake_over

            with _open(given, writes) as gate:
                click.get_current_context().obj = gate
                return function(lake_over(gate), **given)

        command = click.command(name)(run)
        command.params += click.command()(_lake_options(lambda: 0)).params
        COMMANDS.append(command)
        return command

    return decorate


def _open(given: dict[str, Any], writes: bool) -> Gate:
    """Takes the lake's options out of `given`."""
    from dagster_lakechecks.gate.gate import Gate, LakeOptions

    place = ("path", "catalog", "data_path", "schema", "checks_schema")
    names = (*place, "sample", "digest", "keep_rejected")
    options = {name: given.pop(name) for name in names if name in given}
    source = click.get_current_context().get_parameter_source
    typed = [n for n in ("path", "catalog") if source(n) is click.core.ParameterSource.COMMANDLINE]
    if len(typed) == 1:  # what is typed goes before the environment
        options["catalog" if typed == ["path"] else "path"] = None
    if (options["path"] is None) == (options["catalog"] is None):
        raise click.UsageError(
            "Name the lake with one of --path and --catalog, or with one of LAKECHECKS_PATH and "
            "LAKECHECKS_CATALOG."
        )
    metadata_schema = given.pop("metadata_schema")
    options["secrets"] = _secrets()
    options["extensions"] = os.environ.get("LAKECHECKS_EXTENSIONS", "").replace(",", " ").split()
    if options["path"] is None or "://" in (options.get("keep_rejected") or ""):
        options["s3"] = _s3()
    if options["path"] is None:
        options["attach_options"] = {"METADATA_SCHEMA": metadata_schema} if metadata_schema else {}
    elif source("data_path") is click.core.ParameterSource.ENVIRONMENT:
        options["data_path"] = None
    gate = Gate.open(LakeOptions(read_only=True, **options))  # a mistyped place creates nothing
    if not writes:
        return gate
    gate.database.close()
    return Gate.open(LakeOptions(**options))


def _secrets() -> Any:
    """They have no flag, since other users can see a command's arguments."""
    try:
        return json.loads(os.environ.get("LAKECHECKS_SECRETS") or "{}")
    except json.JSONDecodeError as error:
        problem = str(error)
    raise click.UsageError(f"LAKECHECKS_SECRETS is not JSON. {problem}.")


def _s3() -> S3 | None:
    names = [field.name for field in fields(S3) if field.name != "use_ssl"]
    given: dict[str, Any] = {n: os.environ.get(f"LAKECHECKS_S3_{n.upper()}") or None for n in names}
    return S3(**given) if any(given.values()) else None


def snapshot(text: str) -> int | datetime:
    try:
        return int(text) if text.isdigit() else datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a snapshot id or time like 2026-03-01T06:00.") from None


def duration(text: str) -> timedelta:
    try:
        return timedelta(seconds=0 if text == "0" else float(text[:-1]) * _SECONDS[text[-1:]])
    except (ValueError, KeyError, OverflowError):
        raise ValueError(f"{text!r} is not a length of time like 90m, 12h or 30d.") from None


def _pairs(context: click.Context, option: click.Parameter, texts: list[str]) -> dict[str, str]:
    if wrong := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{wrong[0]!r} is not of the form KEY=VALUE.")
    pairs = dict(text.split("=", 1) for text in texts)
    if option.name == "fix" and len(pairs) < len(texts):  # only the last would be applied
        raise click.BadParameter("It names a column twice. Join the two into one expression.")
    return pairs


at_snapshot = click.option(
    "--snapshot", type=snapshot, metavar="ID|TIME", help="As of then. A time with no zone is UTC."
)
under_rules = click.option(
    "--rules",
    type=click.Choice(["then", "today"]),
    default="then",
    show_default=True,
    help="Whose rules judge an earlier snapshot.",
)
kept_in = _setting("--keep-rejected", "Where rejected loads are kept.", metavar="FOLDER|URL")
fixes_and_waivers = _together(
    click.option(
        "--fix", multiple=True, metavar="COLUMN=SQL", callback=_pairs, help="Correct a column."
    ),
    click.option(
        "--waive", multiple=True, metavar="CHECK=REASON", callback=_pairs, help="Let a check fail."
    ),
)
signed = _together(
    _setting("--author", "The commit's author."),
    click.option("-m", "--message", help="The commit's message."),
    click.option(
        "--metadata", multiple=True, metavar="KEY=VALUE", callback=_pairs, help="For the stamp."
    ),
)
