"""Tables out, and in again."""

import datetime
import zipfile

import polars as pl
import pytest

import confgen
from confgen.files import check_output
from confgen.tables.sources import open_frame
from confgen.tables.writing import write

TEXTS = [
    "=1+1",
    "{=SUM(A1)}",
    "02134",
    "1e5",
    "TRUE",
    "#N/A",
    "https://example.com/",
    "  padded ",
    "two\r\nlines\tand a tab",
    "bell\a _x0041_",
    "<r>a tag</r>",
    "<r><t>x</t></r>",
    "שלום 😀",
    "x" * 32_767,
]


def test_text_in_a_workbook_stays_text(tmp_path):
    write(pl.DataFrame({"id": range(len(TEXTS)), "=output": TEXTS}), path := tmp_path / "t.xlsx")
    assert open_frame(path, ["id"]).data["=output"].to_list() == TEXTS
    sheet = zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert b"<f" not in sheet
    assert b"hyperlink" not in sheet


def test_every_kind_of_column_reads_back_from_a_workbook(tmp_path):
    data = pl.DataFrame(
        {
            "id": [1234567890123456789, 2, 3],
            "score": [0.1 + 0.2, float("-inf"), -1.2345678901234567e-300],
            "admissible": [True, None, False],
            "list": [["a"], None, []],
            "day": [datetime.date(2024, 3, 4), None, None],
            "nothing": None,
        }
    )
    write(data, path := tmp_path / "t.xlsx")
    assert open_frame(path, ["id"]).data.select("list", "day", "nothing").rows() == [
        ('["a"]', "2024-03-04", ""),
        ("", "", ""),
        ("[]", "", ""),
    ]
    samples = confgen.read(path)
    assert samples.ids.tolist() == ["1234567890123456789", "2", "3"]
    assert samples.scores.tolist() == [0.1 + 0.2, -1000, -1.2345678901234567e-300]
    assert str(samples.labels.tolist()) == "[1.0, nan, 0.0]"
    assert b"<v>0.30000000000000004</v>" in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"output": ["short", "x" * 32_768]}, "'output' has 32,768 characters in row 3.*32,767"),
        ({"output": ["😀" * 20_000]}, "40,000 characters in row 2"),
        ({"id": range(1_048_576)}, "1,048,576 rows.*1,048,575"),
        ({str(k): [1] for k in range(16_385)}, "16,385 columns.*16,384"),
    ],
)
def test_what_a_workbook_cannot_hold_is_refused(tmp_path, columns, message):
    with pytest.raises(confgen.Error, match=message):
        write(pl.DataFrame(columns), tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_workbook_is_a_table_unless_it_is_a_sheet_of_labels(tmp_path):
    for _ in range(2):
        write(pl.DataFrame({"id": [1]}), tmp_path / "t.xlsx")
    with pytest.raises(confgen.Error, match="is a table"):
        check_output(tmp_path / "t.xlsx", "report")
    write(pl.DataFrame({"item": ["a"], "label": ["yes"]}), tmp_path / "s.xlsx", for_people=True)
    with pytest.raises(confgen.Error, match="is a sheet of labels"):
        write(pl.DataFrame({"id": [1]}), tmp_path / "s.xlsx")
    (tmp_path / "broken.xlsx").write_text("mine")
    with pytest.raises(confgen.Error, match="is not a table"):
        write(pl.DataFrame({"id": [1]}), tmp_path / "broken.xlsx")
