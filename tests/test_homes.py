"""Each concept has one home. The import layers are held by `make lint`, and the rest here."""

import ast
import re
from collections import Counter
from dataclasses import fields

import pytest

from dagster_lakechecks import rules
from dagster_lakechecks.model.options import WriteArguments, WriteOptions
from tests.support import ROOT

PACKAGE = ROOT / "dagster_lakechecks"
SOURCES = {p.relative_to(PACKAGE).as_posix(): p.read_text() for p in PACKAGE.rglob("*.py")}
KINDS = "|".join(rules.__all__)


@pytest.mark.parametrize(
    ("sign", "homes"),
    [
        (
            r"""(\[|get\()"(class|children|node|from_table|select_list|function_name|column_names"""
            r"""|catalog_name|table_name)"|"(BASE_TABLE|COLUMN_REF|STAR|CAST)"|json_serialize""",
            ("sql/",),
        ),
        (r"\{schema\}ducklake_|\.metadata\.(read|change|table)\(", ("catalog/",)),
        (rf"""kind (==|!=|in|not in) \(?"({KINDS})"|case "({KINDS})\"""", ()),
        (r"\b(lake|gate)\._[a-z]", ("lake.py",)),
        # The parser and its list of functions belong to the process. All else is a gate's.
        (r"^@(functools\.)?(lru_)?cache\b|^\w+ = Memo\(", ("sql/syntax.py", "sql/purity.py")),
    ],
    ids=["syntax trees", "DuckLake's tables", "kinds by name", "private fields", "caches"],
)
def test_what_only_one_folder_knows(sign, homes):
    found = [name for name, text in SOURCES.items() if re.search(sign, text, re.MULTILINE)]
    assert [name for name in found if not name.startswith(homes)] == []
    assert bool(found) == bool(homes)


def test_no_two_classes_share_a_name():
    trees = map(ast.parse, SOURCES.values())
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_type_checkers_are_told_of_each_write_option():
    assert list(WriteArguments.__annotations__) == [option.name for option in fields(WriteOptions)]
