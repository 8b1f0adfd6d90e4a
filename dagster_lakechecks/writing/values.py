"""Refusing the values that would not read back as they were given."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import quote

from dagster_lakechecks.catalog.database import Session
from dagster_lakechecks.catalog.paths import local
from dagster_lakechecks.model.errors import InvalidData
from dagster_lakechecks.model.names import TableName, fold
from dagster_lakechecks.model.options import WriteOptions
from dagster_lakechecks.model.result import counted
from dagster_lakechecks.sql.quoting import PLACEHOLDER_PATTERN, identifier, literal
from dagster_lakechecks.writing.batch import Batch
from dagster_lakechecks.writing.conversion import changed, convert
from dagster_lakechecks.writing.messages import example
from dagster_lakechecks.writing.sqltypes import Type, any_leaf

_CHARACTERS_IN_STATISTICS = 256
_BYTES_IN_FOLDER_NAME = 255


@dataclass(frozen=True)
class Transfer:
    """A column of the batch, on its way into a column of the table."""

    name: str
    source: Type
    target: Type

    @property
    def converted(self) -> str:
        return convert(identifier(self.name), self.source, self.target)

    @property
    def changed(self) -> str | None:
        return changed(identifier(self.name), self.source, self.target)


@dataclass(frozen=True)
class Hazard:
    """Values of the right type that DuckLake's files or statistics don't keep."""

    conditions: Mapping[str, Callable[[str], str]]
    problem: str
    advice: str


def _holds_placeholder(value: str) -> str:
    # Any value can become a file's minimum or maximum, when the rows around it are deleted.
    text = f"CAST({value} AS VARCHAR)"
    start = f"left({text}, {_CHARACTERS_IN_STATISTICS})"
    found = f"regexp_matches({start}, {literal(PLACEHOLDER_PATTERN)})"
    return f"CASE WHEN contains({text}, '{{') THEN {found} END"  # AND would work out both sides


def _is_odd_interval(value: str) -> str:
    parts = ("year", "month", "day", "hour", "minute", "microsecond")
    least = f"least({', '.join(f'{part}({value})' for part in parts)})"
    return f"{least} < 0 OR microsecond({value}) % 1000 <> 0"


def _exceeds_double(value: str) -> str:
    return f"{value} NOT BETWEEN {-(2**53)} AND {2**53}"


PLACEHOLDERS = Hazard(
    dict.fromkeys(("varchar", "json", "variant"), _holds_placeholder),
    "with a placeholder of DuckLake's (a name in braces, like {SNAPSHOT_ID} or {DATA_PATH})",
    "DuckLake would replace it in its statistics, and filters would then miss rows. Spell it "
    "another way, or store the column as BLOB.",
)
ODD_INTERVALS = Hazard(
    {"interval": _is_odd_interval},
    "with a negative duration, or a part of a millisecond",
    "Parquet's intervals hold neither. Store a number of microseconds instead.",
)
ZONED_TIMES = Hazard(
    {"time with time zone": lambda value: f"date_part('timezone', {value}) <> 0"},
    "with a time of day outside UTC",
    "Parquet would drop the offset. Convert to UTC, or store the column as text.",
)
_HAZARDS = (
    PLACEHOLDERS,
    ODD_INTERVALS,
    ZONED_TIMES,
    Hazard(
        {"hugeint": _exceeds_double, "uhugeint": lambda value: f"{value} > {2**53}::UHUGEINT"},
        "too large for a HUGEINT column",
        "DuckLake stores that type as a double. Use DECIMAL(38,0).",
    ),
)


def require_faithful(
    session: Session,
    table: TableName,
    batch: Batch,
    transfers: Iterable[Transfer],
    options: WriteOptions,
    folders: Collection[str],
) -> None:
    """Prove in one scan that each value of the batch will read back equal.

    `folders` are the folded names of the columns whose values name a partition's folder.
    """
    risks = [
        (transfer, *risk)
        for transfer in transfers
        for risk in (*_risks(transfer), *_risks_as_key(session, transfer, options, folders))
    ]
    counts = batch.count(session, batch.relation, [condition for _, condition, _, _ in risks])
    for (transfer, condition, problem, advice), n in zip(risks, counts, strict=True):
        if n:
            shown = example(session, batch.relation, condition, identifier(transfer.name))
            raise InvalidData(
                f"Column {transfer.name!r} of the batch for {table} has "
                f"{counted(n, 'value')} {problem}{shown}. {advice}"
            )


def _risks(transfer: Transfer) -> Iterator[tuple[str, str, str]]:
    if condition := transfer.changed:
        given = "ENUM" if transfer.source.kind == "enum" else transfer.source.sql
        yield (
            condition,
            f"of type {given} that would change as {transfer.target.sql}",
            "Round or cast the column yourself, or let a table take the batch's types with "
            "on_schema_change='follow'.",
        )
    for hazard in _HAZARDS:
        if condition := any_leaf(f"({transfer.converted})", transfer.target, hazard.conditions):
            yield condition, hazard.problem, hazard.advice


def _risks_as_key(
    session: Session, transfer: Transfer, options: WriteOptions, folders: Collection[str]
) -> Iterator[tuple[str, str, str]]:
    """DuckLake pastes the whole of a key into its own SQL, and a partition's value into a path."""
    if not any(part.kind in ("varchar", "json", "blob") for part in transfer.target.walk()):
        return
    text = f"CAST({transfer.converted} AS VARCHAR)"
    names_folder = fold(transfer.name) in folders
    if names_folder or fold(transfer.name) in map(fold, options.key):
        yield (
            f"contains({text}, chr(0)) OR regexp_matches({text}, {literal(PLACEHOLDER_PATTERN)})",
            "with a NUL character or a placeholder of DuckLake's, like {SNAPSHOT_ID}",
            "DuckLake can't look rows up by such a value. Spell it another way.",
        )
    if names_folder and local(session.database.paths(session.connection).data_path):
        room = _BYTES_IN_FOLDER_NAME - len(f"{quote(transfer.name, safe='')}=")
        yield (
            f"strlen(url_encode({text})) > {room}",
            "too long for the name of a partition's folder",
            "Shorten them, or partition by another column.",
        )
