"""The `lakechecks` command. docs/reference/cli.md describes it.

DuckDB is imported only once a command runs, so that `--help` answers at once.
"""

import os
import sys
import traceback
from collections.abc import Sequence

import click

from dagster_lakechecks.cli import auditing, changing, checking, exchanging  # noqa: F401
from dagster_lakechecks.cli.options import COMMANDS
from dagster_lakechecks.cli.output import ERROR
from dagster_lakechecks.model.errors import LakeChecksError
from dagster_lakechecks.reporting.text import printable


@click.group(
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="dagster-lakechecks")
def lakechecks() -> None:
    """Run, change and audit the checks of a DuckLake.

    Each command takes --path or --catalog, and --json. It exits 0 for a pass, 1 for failed checks
    and 2 for an error.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Click and Python exit with 1 on a crash or an interrupt, which CI would take for bad data."""
    listed = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with lakechecks.make_context("lakechecks", listed) as context:
            return int(lakechecks.invoke(context) or 0)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        error.show()
    except LakeChecksError as error:
        click.echo(f"Error: {printable(str(error), keep_lines=True)}", err=True)
    except (KeyboardInterrupt, click.Abort):
        click.echo("Interrupted.", err=True)
    except BrokenPipeError:  # as in `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception:
        traceback.print_exc()
    return ERROR
