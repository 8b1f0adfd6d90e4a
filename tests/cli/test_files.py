import pytest

from dagster_lakechecks import ConfigError, InvalidRule, Query, rules
from dagster_lakechecks.cli import main
from dagster_lakechecks.model.files import read_text
from dagster_lakechecks.rules.formats import yaml_rules
from tests.rules.aliases import nested_aliases


def read_rules(text, source):
    return [rule for _, rule in yaml_rules.read_rules(text, source)]


def test_rules_may_be_listed_in_several_documents_and_share_options():
    text = """---
- &soft {rule: unique, columns: [a, b], severity: warn}
- {<<: *soft, columns: c}
---
rule: accepted_values
column: zip
values: ["01234", "NO"]
---
"""
    assert read_rules(text, "f") == [
        rules.unique("a", "b", severity="warn"),
        rules.unique("c", severity="warn"),
        rules.accepted_values("zip", ["01234", "NO"]),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing", "holds no rule"),
        ("- {rule: unique, columns: a}\n- {rule: uniq}", "line 2.*Did you mean 'unique'"),
        ("- rule: unique\n\tcolumns: a", "line 2"),
        ("- rule: unique\n  columns: a\n  rule: not_null", "'rule' appears twice"),
        ("{rule: accepted_values, column: zip, values: [01234]}", "read 01234 as 668"),
        ("{rule: accepted_values, column: ok, values: [yes, no]}", "read yes as True"),
        ("{rule: accepted_range, column: at, max: 18:30}", "read 18:30 as 1110"),
        ("{rule: accepted_range, column: day, max: 2026-02-30}", "line 1"),
        ("rule: accepted_range\ncolumn: day\nmin: 04.03.2024", "line 3.*YYYY-MM-DD"),
        ("rule: accepted_values\ncolumn: n\nvalues: [0_10]", "line 3.*read 0_10 as 8"),
        ("{rule: accepted_values, column: n, values: [0x1F]}", "read 0x1F as 31"),
        ("{rule: accepted_values, column: n, values: [0b11]}", "read 0b11 as 3"),
        ("{rule: accepted_values, column: n, values: [2024_01]}", "read 2024_01 as 202401"),
        ("{rule: accepted_values, column: n, values: [04.03]}", "read 04.03 as 4.03"),
        ("{rule: accepted_range, column: n, max: 0.99999999999999999}", "as 1.0"),
        ("{rule: accepted_range, column: n, max: 1.0e+999}", "as inf"),
        ("{rule: accepted_range, column: at, max: 2024-01-01 00:00:00.0000009}", "quotes"),
        ("rule: unique\ncolumns: &a [*a]", "line 2: Aliases repeat"),
        (f"rule: unique\ncolumns: {nested_aliases('[{}]')}", "line 2: Aliases repeat"),
        (f"rule: unique\ncolumns: {nested_aliases('{{<<: [{}]}}')}", "line 2: Aliases repeat"),
    ],
)
def test_what_yaml_would_misread_is_refused_with_its_line(text, cause):
    with pytest.raises(InvalidRule, match=cause):
        read_rules(text, "rules.yaml")


def test_numbers_and_switches_that_read_as_they_look_are_taken():
    text = "{rule: accepted_range, column: n, min: -0.50, max: 1_000_000, inclusive: no}"
    assert read_rules(text, "f") == [rules.accepted_range("n", -0.5, 10**6, inclusive=False)]


def test_a_rule_that_does_not_fit_is_refused_with_its_line(lake, lake_options, tmp_path, capsys):
    lake.write("t", Query("SELECT current_date AS day"))
    file = tmp_path / "rules.yaml"
    file.write_text(
        "- {rule: unique, columns: day}\n- {rule: accepted_range, column: day, min: May}"
    )
    assert main(["add", "t", str(file), "--path", str(lake_options["path"])]) == 2
    assert "rules.yaml, line 2): 'May' can't be read as DATE" in capsys.readouterr().err
    assert lake.list_checks() == []


def test_an_encoding_is_read_or_refused_but_never_guessed(tmp_path):
    file = tmp_path / "rules.yaml"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file.write_text("größe", encoding=encoding)
        assert read_text(file) == "größe"
    file.write_text("\ngröße", encoding="cp1252")
    with pytest.raises(ConfigError, match="line 2, is not UTF-8"):
        read_text(file)
