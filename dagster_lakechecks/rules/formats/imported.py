"""What the readers of other tools' files give: rules by table, and what could not be one."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from dagster_lakechecks.model.errors import ConfigError, InvalidRule
from dagster_lakechecks.model.names import TableLike, TableName, fold
from dagster_lakechecks.model.rule import Rule
from dagster_lakechecks.model.validation import did_you_mean


class Unenforced(NamedTuple):
    """A clause of the file that no rule stands for."""

    clause: str
    reason: str

    def __str__(self) -> str:
        return f"{self.clause}: {self.reason}"


@dataclass(eq=False)
class Imported(Mapping[TableLike, list[Rule]]):
    """The rules of a file, by table. A name with no schema finds the one table of that name."""

    tool: str
    unenforced: list[Unenforced] = field(default_factory=list)
    _rules: dict[TableName, list[Rule]] = field(default_factory=dict)
    """An empty schema is one that the file does not tell."""

    def add(self, schema: str | None, name: str, rules: Sequence[Rule] = ()) -> None:
        self._rules.setdefault(TableName(schema or "", name), []).extend(rules)

    @contextmanager
    def clause(self, name: str) -> Iterator[None]:
        """An `InvalidRule` in the block is the reason why the clause is not enforced."""
        try:
            yield
        except InvalidRule as error:
            self.unenforced.append(Unenforced(name, str(error)))

    def in_schema(self, default: str) -> dict[TableName, list[Rule]]:
        placed: dict[TableName, list[Rule]] = {}
        for table, rules in self._rules.items():
            placed.setdefault(TableName(table.schema or default, table.name), []).extend(rules)
        return placed

    def with_warning(self) -> Self:
        """For a public function, whose caller may never look at `unenforced`."""
        if self.unenforced:
            listed = "".join(f"\n- {each}" for each in self.unenforced)
            warnings.warn(f"These clauses are not enforced:{listed}", stacklevel=3)
        return self

    def __getitem__(self, table: TableLike) -> list[Rule]:
        try:
            wanted = TableName.parse(table, "main")
        except ConfigError:
            raise KeyError(table) from None
        named = [each for each in self._rules if fold(each.name) == fold(wanted.name)]
        unplaced = [each for each in named if not each.schema]
        if isinstance(table, str) and "." not in table:
            found = unplaced or [each for each in named if len(named) == 1 or each == wanted]
        else:
            found = [each for each in named if each == wanted] or unplaced
        if not found:
            raise KeyError(f"{table}.{did_you_mean(str(table), map(str, self))}")
        return list(self._rules[found[0]])

    def __iter__(self) -> Iterator[TableLike]:
        for table in self._rules:
            if "." in table.schema + table.name:
                yield table.schema or "main", table.name
            else:
                yield f"{table.schema}.{table.name}" if table.schema else table.name

    def __len__(self) -> int:
        return len(self._rules)


def origin(tool: str, table: TableName) -> str:
    """Under it a table's imported rules are one list, so one that leaves the file is dropped."""
    return f"{tool}:{table}"
