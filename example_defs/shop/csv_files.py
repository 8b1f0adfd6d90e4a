"""Reading a CSV file as a spreadsheet saves it: exactly, or not at all.

- Encoding: UTF-8 with or without a BOM, UTF-16 or UTF-32. Others can't be told apart.
- Layout: commas, semicolons, tabs or bars; any line ends; blank lines; titles above the header;
  line breaks in quoted cells. Refused: a row with too many or too few cells, a stray quote, a cell
  that looks like several rows, a total row, and no rows.
- Header: any order and letter case, with spaces for underscores. Refused: a column that is missing,
  is repeated, or is unknown and holds values.
- Amounts: `1234.5`, `1,234.50`, `1.234,50`, `1 234,50`, `1'234.50`. Refused: `1.234` and `1,234`,
  parts of a cent, a currency, and `1.2E+05`, which a spreadsheet has rounded.
- Dates: `2025-03-14`, `14.03.2025` (day first), `14/03/2025`, `3/14/2025`, `14 Mar 2025`. Refused:
  `03/04/2025`, a year of two digits, a serial number, and a time other than midnight.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

Columns = Mapping[str, Callable[[str], object]]
Line = tuple[int, list[str]]

_DELIMITERS = ",;\t|"
_MOST_OF_A_ROW = 3


class UnreadableFile(Exception):
    """The message gives the line, the cause and what to do."""


def read_rows(data: bytes, columns: Columns) -> list[dict]:
    """`columns` has, for each column, the function that reads one of its cells."""
    text = _decode(data)
    if "\0" in text:
        raise UnreadableFile("It holds NUL characters, so it is not text, or is incomplete.")
    lines = _lines(text, _delimiter(text, columns))
    header = _header(lines, columns)
    rows = [_row(number, cells, header, columns) for number, cells in lines]
    if not rows:
        raise UnreadableFile("It has a header and no rows.")
    return rows


def _decode(data: bytes) -> str:
    """Unicode only. The older encodings can't be told apart, and a guess would garble names."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UnreadableFile(f"Line {line} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def _lines(text: str, delimiter: str) -> Iterator[Line]:
    """The rows that hold anything, each with the number of its first line."""
    lines = (re.sub(r'" +$', '"', line) for line in io.StringIO(text, newline=None))
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    number = 1
    try:
        for cells in reader:
            if any(_may_hide_a_row(cell, delimiter, len(cells)) for cell in cells):
                raise UnreadableFile(
                    f"Line {number} has a quote that runs on over what looks like another row. "
                    "Remove the quote, or the line break."
                )
            if any(cells := [cell.strip() for cell in cells]):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise UnreadableFile(f"Line {number} has a stray quote. Remove it.") from None


def _may_hide_a_row(cell: str, delimiter: str, n_cells: int) -> bool:
    """Two stray quotes make one cell of all between them: a row's delimiters, or most of them."""
    _, line_break, later = cell.partition("\n")
    return bool(line_break) and (
        cell.count(delimiter) >= max(n_cells - 1, 1) or later.count(delimiter) >= _MOST_OF_A_ROW
    )


def _delimiter(text: str, columns: Columns) -> str:
    """The one that splits some line into the names of all the columns."""
    missing = list(columns)
    for delimiter in _DELIMITERS:
        with suppress(UnreadableFile):
            for _, cells in _lines(text, delimiter):
                if not (missing := min(missing, _lacking(cells, columns), key=len)):
                    return delimiter
    raise UnreadableFile(
        f"It has no header with {', '.join(missing)}. One line must name all the columns, with "
        "commas, semicolons or tabs between them, and no stray quote in it or above it."
    )


def _header(lines: Iterator[Line], columns: Columns) -> list[str]:
    """Titles above the header are passed over. A line that could be a row is not."""
    number, cells = next(lines)
    while _lacking(cells, columns):
        if sum(map(bool, cells)) > len(columns) / 2:
            raise UnreadableFile(f"Line {number} looks like a row, but stands above the header.")
        number, cells = next(lines)
    known = {_plain(name): name for name in columns}
    header = [known.get(_plain(cell), cell) for cell in cells]
    if twice := [name for name in columns if header.count(name) > 1]:
        raise UnreadableFile(f"Line {number} names {twice[0]} twice. Remove one of the columns.")
    return header


def _lacking(cells: list[str], columns: Columns) -> list[str]:
    names = set(map(_plain, cells))
    return [name for name in columns if _plain(name) not in names]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _row(number: int, cells: list[str], header: list[str], columns: Columns) -> dict:
    if len(cells) != len(header):
        raise UnreadableFile(
            f"Line {number} has {len(cells)} cells, and the header {len(header)}. Complete the "
            "line, or put quotes around a value that holds the delimiter."
        )
    row = dict.fromkeys(columns)
    for name, cell in zip(header, cells, strict=True):
        if name in columns:
            try:
                row[name] = columns[name](cell)
            except ValueError as error:
                raise UnreadableFile(f"Line {number} has the {name} {cell!r}. {error}") from None
        elif cell:
            column = f"the unknown column {name!r}" if name else "a column with no name"
            raise UnreadableFile(f"Line {number} has {cell!r} in {column}. Remove the column.")
    return row
