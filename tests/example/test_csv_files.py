from datetime import date
from decimal import Decimal

import pytest

from example_defs.shop import cells
from example_defs.shop.assets import DATA
from example_defs.shop.csv_files import UnreadableFile, read_rows
from example_defs.shop.inbox import COLUMNS

CLEAN = (DATA / "payments.csv").read_text(encoding="utf-8")
HEADER, FIRST, *OTHERS = CLEAN.splitlines(keepends=True)
TWO_LINES = CLEAN.replace("Invoice 1041", '"Invoice 1041, March\nsent ""by post"""')
GERMAN = (DATA / "payments_with_typos.csv").read_text(encoding="utf-8")


def read(file):
    return read_rows(file if isinstance(file, bytes) else file.encode(), COLUMNS)


def test_the_clean_file_is_read_as_typed():
    rows = read(CLEAN)
    assert [row["payment_id"] for row in rows] == [501, 502, 503, 504, 505]
    assert list(rows[1].values()) == [
        *(502, 2, date(2025, 3, 14), Decimal("87.50"), "Commande de février")
    ]
    assert [row["reference"] for row in rows[3:]] == ["Invoices 1044, 1047", None]


SAME = {
    "a German spreadsheet": GERMAN.replace(";22;", ";2;").replace(";44;", ";4;"),
    "a BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t").replace("\t 1047", ", 1047"),
    "a header on two lines": CLEAN.replace("paid_on", '"Paid\non"'),
    "upper case": CLEAN.replace(HEADER, HEADER.upper()),
    "titles": f"sep=,\nPayments, week 12\nAmounts in euros\n\n{CLEAN}",
    "blank lines": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "an empty column": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",2025", " , 2025").replace(',"', ', "'),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_is_read_as_the_clean_one(form):
    assert read(SAME[form]) == read(CLEAN)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_quoted_line_break_is_part_of_its_cell(line_end):
    first, *others = read(TWO_LINES.replace("\n", line_end))
    assert first["reference"] == 'Invoice 1041, March\nsent "by post"'
    assert others == read(CLEAN)[1:]


def test_columns_are_found_by_name():
    swapped = "customer_id,payment_id,paid_on,amount,reference\n1,501,2025-03-14,249.9,Invoice 1041"
    assert read(swapped) == read(CLEAN)[:1]


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (CLEAN.encode("cp1252"), "Line 3 is not UTF-8"),
        (CLEAN + "\0" * 20, "is incomplete"),
        (
            CLEAN.replace("Invoice 1041", '"Invoice 1041').replace("février", 'février"'),
            "Line 2 .* another row",
        ),
        (CLEAN + '506,1,2025-03-20,1.00,"open\n', "Line 7 has a stray quote"),
        (CLEAN + '506,1,2025-03-20,1.00,"a\n507,1,2025-03-20,2.00"\n', "Line 7 .* another row"),
        (TWO_LINES + "Total,,,1.00,\n", "Line 8 has the payment_id"),
        (CLEAN.replace("amount", "total"), "no header with amount"),
        ("", "no header with payment_id"),
        (HEADER, "no rows"),
        (FIRST + HEADER + "".join(OTHERS), "Line 1 looks like a row"),
        (CLEAN.replace("reference", "reference,Amount"), "Line 1 names amount twice"),
        (CLEAN.replace("\n", ",USD\n"), "Line 2 has 'USD' in the unknown column"),
        (CLEAN.replace("249.90", "249,90"), "Line 2 has 6 cells"),
        (CLEAN.replace("64.00", "64,50"), "Line 6 has 6 cells"),
        (CLEAN[:-5], "Line 6 has 4 cells"),
        (CLEAN.replace("Invoice 1", '"Invoice 1').replace("2025\n", '2025"\n'), "Line 2 .* quote"),
        (CLEAN + "Total,,,14191.65,\n", "Line 7 has the payment_id 'Total'"),
        (CLEAN.replace("2025-03-19", "03/04/2025"), "Line 6 .* 2025-03-04 or 2025-04-03"),
        (CLEAN.replace("87.50", "1.250"), "Line 3 .* thousands or decimals"),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_what_could_be_misread_is_refused_with_the_line_and_the_cause(file, cause):
    with pytest.raises(UnreadableFile, match=cause):
        read(file)


@pytest.mark.parametrize(
    ("reader", "value", "forms"),
    [
        (
            cells.amount,
            Decimal("1234.5"),
            ["1234.5", "1,234.50", "1.234,50", "1 234,5", "1'234.50"],
        ),
        (cells.amount, Decimal("-0.05"), ["-0.05", "-,05"]),
        (cells.amount, Decimal(1234567), ["1234567", "1,234,567", "1.234.567"]),
        (cells.whole_number, 7, ["7", "007", "7.0"]),
        (cells.day, date(2025, 3, 14), ["14/03/2025", "3/14/2025", "14 Mar 2025", "2025/3/14"]),
        (cells.day, date(2025, 4, 3), ["3.4.2025", "2025-04-03 00:00:00", "April 3, 2025"]),
    ],
)
def test_a_cell_is_read_in_each_form_that_has_one_meaning(reader, value, forms):
    assert [reader(form) for form in forms] == [value] * len(forms)


@pytest.mark.parametrize(
    ("reader", "forms"),
    [
        (cells.amount, ["", "-", "1,234", "0.125", "1.234.56", "12,34,56", "$5", "1.2E+05", "NaN"]),
        (cells.whole_number, ["", "7.5", "7.000", "1E+15", "9" * 19]),
        (cells.day, ["", "45730", "14.03.25", "01-02-2025", "2025-02-30", "2025-03-14 23:30"]),
    ],
)
def test_any_other_cell_is_refused(reader, forms):
    for form in forms:
        with pytest.raises(ValueError, match="Write"):
            reader(form)
