"""A workbook gives what its own CSV export would, or a message that names the cell."""

import re
import zipfile
from contextlib import contextmanager

import polars as pl
import pytest
import xlsxwriter
from python_calamine import load_workbook

import confgen
from confgen.tables.sources import open_frame
from confgen.tables.writing import write

DAY = 45000  # 2023-03-15


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.xlsx"


@contextmanager
def sheet_of(path, *header, **options):
    """Yields the sheet, and a function that makes a number format."""
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet("Data")
        sheet.write_row(0, 0, header)
        yield sheet, lambda code: book.add_format({"num_format": code})


def rewrite(path, change):
    with zipfile.ZipFile(path) as old:
        parts = {name: old.read(name).decode() for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, text in parts.items():
            new.writestr(name, change(text) if "worksheets/" in name else text)


def rows(path):
    return open_frame(path, ["id", "score", "input"]).data.rows()


@pytest.mark.parametrize(
    ("code", "value", "text"),
    [
        ("00000", 2134, "02134"),
        ("000-00-0000", 12345678, "012-34-5678"),
        (20, 14.5 / 24, "14:30"),
        (18, 14.5 / 24, "2:30 PM"),
        ("[h]:mm", 1.5, "36:00"),
        ("dd/mm/yyyy", DAY, "15/03/2023"),
        ("mmmm d, yyyy", DAY + 0.5, "March 15, 2023"),
        (14, DAY, "2023-03-15"),
        (22, DAY + 0.5, "2023-03-15 12:00"),
        (31, DAY, "2023-03-15"),
        (9, 0.5, "50%"),
        ('"$"#,##0.00', 1234.5, "$1,234.50"),
        ("0.00", 14.399999999999999, "14.40"),
        ('0.0 "kg"', 2.5, "2.5 kg"),
        ("General", 1234567890123456, "1234567890123456"),
        ("dd.mm.yyyy", DAY, "15.03.2023"),
        (r'd\. m"." yyyy.', DAY, "15. 3. 2023."),
        ("mm:ss.0", 1.5 / 86400, "00:01.5"),
        ("yyyy-mm-dd", -5, "-5"),
        ("yyyy-mm-dd", 1e9, "1000000000"),
        ("General", True, "TRUE"),
        ("00000", "as typed", "as typed"),
    ],
)
def test_a_cell_reads_as_it_is_shown(path, code, value, text):
    with sheet_of(path, "input", "other") as (sheet, form):
        sheet.write_row(1, 0, [value, value], form(code))
    assert rows(path) == [(text, text)]


def test_dates_that_count_from_1904(path):
    with sheet_of(path, "input", date_1904=True) as (sheet, form):
        sheet.write(1, 0, DAY - 1462, form("d mmm yyyy"))
    assert rows(path) == [("15 Mar 2023",)]


@pytest.mark.parametrize(
    "code", ["0.00", "0%", "#,##0", '"$"#,##0.00', "0.0;[Red]0.0", "$0.0;[Red]$0.0", "0,", 39, 11]
)
def test_a_format_changes_no_number(path, code):
    values = [0.123456789012345, 0.5, -0.5, 1234, 5000, 5, 1e-9, 0]
    with sheet_of(path, "id", "score", "mine") as (sheet, form):
        for row, value in enumerate(values, 1):
            sheet.write(row, 0, row)
            sheet.write_row(row, 1, [value, value], form(code))
    assert confgen.read(path).scores.tolist() == values
    assert confgen.read(path, score="mine").scores.tolist() == values
    confgen.export(path, path.with_suffix(".csv"))
    assert confgen.read(path.with_suffix(".csv")).scores.tolist() == values


def test_only_the_columns_of_text_are_rounded_as_shown(path):
    with sheet_of(path, "id", "Reference", "other") as (sheet, form):
        sheet.write_row(1, 0, ["a", 3.14159, 3.14159], form("0.00"))
    assert rows(path) == [("a", "3.14", "3.14159")]


def test_a_score_that_became_a_date_is_no_number(path):
    with sheet_of(path, "id", "score") as (sheet, form):
        sheet.write_row(1, 0, ["a", DAY], form("d-mmm"))
    with pytest.raises(confgen.Error, match="row 2: 'score' is '15-Mar'"):
        confgen.read(path)


def test_hidden_sheets_are_passed_over(path):
    with xlsxwriter.Workbook(path) as book:
        for name, header in (("Old", ["id", "score", "input"]), ("New", ["id", "score"])):
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 0, header)
            sheet.write_row(1, 0, [name, 1])
        sheet.activate()
        book.get_worksheet_by_name("Old").hide()
    assert rows(path) == [("New", "1")]


def test_a_merged_cell_stands_in_each_of_its_rows(path):
    with sheet_of(path) as (sheet, form):
        sheet.merge_range("B2:D2", "id", form("General"))
        sheet.write_row("B3", ["id", "score", "input"])
        sheet.merge_range("B4:B6", 7, form("000"))
        sheet.write_column("C4", [1, 2, 3])
        sheet.merge_range("D4:E5", "Why?", form("General"))
    assert rows(path) == [("007", "1", "Why?"), ("007", "2", "Why?"), ("007", "3", "")]


def test_a_formula_gives_its_stored_value_or_error(path):
    with sheet_of(path, "id", "score") as (sheet, form):
        for row, value in enumerate([0, 7, "text", "#DIV/0!", "#N/A", 12 * 1.2], 1):
            sheet.write_formula(row, 0, "=X1", form("00" if row < 6 else "General"), value)
            sheet.write(row, 1, 1)
    assert 12 * 1.2 != 14.4
    rewrite(path, lambda text: text.replace("<v>text</v>", "<v></v>"))
    assert [row[0] for row in rows(path)] == ["00", "07", "", "#DIV/0!", "#N/A", "14.4"]


@pytest.mark.parametrize("stored", ["", "<v/>", "<v>0</v>"])
def test_a_formula_that_was_never_worked_out_is_named(path, stored):
    with sheet_of(path, "id", "input") as (sheet, _):
        sheet.write_row(1, 0, ["a", "typed"])
        sheet.write_row(2, 0, ["b", '=B2&"?"'])
    rewrite(path, lambda text: text.replace("</f><v>0</v>", f"</f>{stored}"))
    with pytest.raises(confgen.Error, match=r"sheet 'Data', cell B3: .*formula.*save"):
        rows(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: re.sub(r' r="\w+"', "", text),
        lambda text: re.sub(r"<(/?)(?=\w)", r"<\1x:", text).replace("xmlns=", "xmlns:x="),
    ],
)
def test_other_writers_ways_with_xml(path, change):
    with sheet_of(path, "id", "input") as (sheet, form):
        sheet.write_row(1, 0, [1, 2134], form("00000"))
    rewrite(path, change)
    assert rows(path.rename(path.with_suffix(".xlsm"))) == [("00001", "02134")]


def test_a_damaged_sheet_is_named(path):
    with sheet_of(path, "id") as (sheet, form):
        sheet.write(1, 0, 1, form("00"))
    rewrite(path, lambda text: text[:-30])
    with pytest.raises(confgen.Error, match="as a workbook"):
        rows(path)


def test_other_kinds_of_workbook_read_with_a_warning(tmp_path):
    cell = '<table:table-cell office:value-type="{}" office:{}="{}"/>'
    header = [cell.format("string", "string-value", name) for name in ("id", "input", "score")]
    values = [("date", "date-value", "2023-03-15"), ("time", "time-value", "PT14H30M00S")]
    cells = [cell.format(*one) for one in [*values, ("float", "value", 0.125)]]
    body = "".join(f"<table:table-row>{''.join(row)}</table:table-row>" for row in (header, cells))
    with zipfile.ZipFile(path := tmp_path / "f.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="A">{body}</table:table>')
    with pytest.warns(UserWarning, match=r"number formats.*\.xlsx"):
        assert rows(path) == [("2023-03-15", "14:30:00", "0.125")]


def test_an_apostrophe_in_our_own_workbook_is_text(path):
    write(pl.DataFrame({"input": ["'-ology'", "=1"], "labelled_by": "r"}), path)
    assert [row[0] for row in rows(path)] == ["'-ology'", "=1"]
    with sheet_of(path, "input", "labelled_by") as (sheet, _):  # Our CSV file, saved by Excel.
        sheet.write_row(1, 0, ["'=1", "r"])
    assert rows(path) == [("=1", "r")]


@pytest.mark.parametrize(
    "command", ["run t.toml f.xlsx --gamma 0.5", "apply p.json f.xlsx", "export f.xlsx"]
)
def test_from_workbook_to_workbook_a_cell_keeps_its_type(path, cli, fake, command):
    header = "id", "input", "score", "sum", "paid", "zip", "day", "price", "text"
    with sheet_of(path, *header) as (sheet, style):
        for row in range(1, 6):
            sheet.write_row(row, 0, [row, "Say 1", 1, 1234.567 if row > 1 else "n/a", True])
            for place, cell in enumerate([(2134, "00000"), (DAY, "dd.mm.yyyy"), (2.5, "$0.00")], 5):
                sheet.write_number(row, place, cell[0], style(cell[1]))
            sheet.write_string(row, 8, "12")
    path.with_name("t.toml").write_text(f'[model]\nname = "m"\nbase_url = "{fake.url}"')
    confgen.calibrate(confgen.Samples([[1]] * 9, [[1]] * 9), 0.5).save(path.with_name("p.json"))
    cli(*command.split(), "-o", out := path.with_name("out.xlsx"))
    assert [row[: len(header)] for row in rows(out)] == rows(path)
    sheets = (load_workbook(f).get_sheet_by_index(0, load_merged_cells=False) for f in (path, out))
    before, after = (sheet.to_python() for sheet in sheets)
    assert repr([row[: len(header)] for row in after]) == repr(before)
