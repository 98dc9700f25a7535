"""Files as users really save them."""

import csv
import gzip
import io
import json
from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

import confgen
from confgen.files import decoded
from confgen.tables.filetypes import delimited, json_lines
from confgen.tables.frames import from_records
from confgen.tables.sources import open_frame

CLEAN = """\
id,step,score,admissible,output
007,0,-0.25,0,"Lyon, France"
007,1,1.5,1,Zürich
7,0,0.125,1,"two
lines"
7,1,-3.5,0,NA
7,2,2.75,0.5,=1+1
"""
LONG = {
    "id": ["007", "007", "7", "7", "7"],
    "step": [0, 1, 0, 1, 2],
    "score": [-0.25, 1.5, 0.125, -3.5, 2.75],
    "admissible": [0, 1, 1, 0, 0.5],
    "output": ["Lyon, France", "Zürich", "two\nlines", "NA", "=1+1"],
}
NESTED = {"id": ["007", "7"]} | {name: [LONG[name][:2], LONG[name][2:]] for name in list(LONG)[2:]}
FRAME = pd.DataFrame(LONG)


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def workbook(sheets):
    with xlsxwriter.Workbook(written := io.BytesIO(), {"strings_to_formulas": False}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return written.getvalue()


ROWS = [list(LONG), *zip(*LONG.values(), strict=True)]


def check(samples):
    samples = samples.take(np.argsort(samples.ids))
    assert samples.ids.tolist() == ["007", "7"]
    assert samples.lengths.tolist() == [2, 3]
    assert samples.scores.tolist() == LONG["score"]
    assert samples.labels.tolist() == LONG["admissible"]
    assert samples.columns.values("output").tolist() == LONG["output"]


FILES = {
    "clean.csv": CLEAN,
    "UPPER.CSV": CLEAN,
    "spaced.csv": CLEAN.replace(",", ", ").replace(",  ", ", "),
    "spaced and quoted.csv": CLEAN.replace(",", ", ")
    .replace(",  ", ", ")
    .replace("step", '"step"'),
    "semicolons.csv": FRAME.to_csv(sep=";", decimal=",", index=False),
    "quoted commas.csv": FRAME.to_csv(decimal=",", index=False),
    "sep line.csv": "sep=;\n" + FRAME.to_csv(sep=";", index=False),
    "tabs.tsv": FRAME.to_csv(sep="\t", index=False),
    "index column.csv": FRAME.to_csv(),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": FRAME.to_csv(sep="\t", index=False, lineterminator="\r\n").encode("utf-16"),
    "utf16 with no mark.csv": CLEAN.encode("utf-16-le"),
    "title.csv": "Results, final; v2,,,,\n\n" + CLEAN,
    "blank rows.csv": CLEAN.replace("\n7,1", "\n\n,,,,\n7,1") + ",,,,\n\n",
    "case.csv": CLEAN.replace("id,step,score,admissible", " ID,Step, SCORE ,Admissible"),
    "words.csv": FRAME.assign(admissible=["No", "TRUE", " yes", "false", "50%"]).to_csv(
        index=False
    ),
    "from one.csv": FRAME.assign(step=FRAME.step + 1).to_csv(index=False),
    "shuffled.csv": FRAME.iloc[[4, 1, 2, 0, 3]].to_csv(index=False),
    "interleaved.csv": FRAME.iloc[[2, 0, 3, 1, 4]].drop(columns="step").to_csv(index=False),
    "joined.csv": FRAME[:2].to_csv(index=False) + FRAME[2:].to_csv(index=False),
    "nested.csv": pd.DataFrame(NESTED).to_csv(index=False),
    "long.json": json.dumps(records(LONG), indent=1),
    "columns.json": FRAME.to_json(),
    "wrapped.json": json.dumps({"data": records(NESTED), "model": "m"}).encode("utf-16"),
    "long.jsonl": "\n\n".join(map(json.dumps, records(LONG))),
    "nested.jsonl": "\n".join(map(json.dumps, records(NESTED))),
    "items.jsonl": "\n".join(
        json.dumps({"id": name, "items": [row for row in records(LONG) if row.pop("id") == name]})
        for name in NESTED["id"]
    ),
    "excel.csv": FRAME.to_csv(sep=";", index=False, lineterminator="\r\n").encode("cp1252"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.JSONL.GZ": gzip.compress("\n".join(map(json.dumps, records(LONG))).encode()),
    "book.xlsx": workbook({"Notes": [["Run of 3 May"]], "Data": [["Title"], [], *ROWS]}),
    "long [1].parquet": FRAME.to_parquet(),
    "nested.parquet": pd.DataFrame(NESTED).to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_habit_gives_the_clean_files_result(tmp_path, name):
    content = FILES[name]
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.warns(match="'Zürich'") if name == "excel.csv" else nullcontext():
        check(confgen.read(tmp_path / name))


@pytest.mark.parametrize(
    "table",
    [
        FRAME,
        FRAME.iloc[[4, 1, 2, 0, 3]],
        FRAME.set_index(["id", "step"]),
        FRAME.convert_dtypes().astype({"id": "category"}),
        pd.DataFrame(NESTED),
        pl.DataFrame(LONG, strict=False).lazy(),
        pa.table(LONG),
        pa.table(NESTED),
        records(LONG),
        NESTED,
    ],
    ids=lambda table: type(table).__name__,
)
def test_tables_in_memory(table):
    check(confgen.read(table))


def test_references_stay_lists_and_nested_rows_need_no_id():
    data = confgen.read(
        [{"score": [1, 2], "reference": ["a", "b"]}, {"score": [3], "reference": ["c"]}]
    )
    assert data.columns.values("reference").tolist() == [["a", "b"], ["a", "b"], ["c"]]
    assert data.labels is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5", "NaN", r"row 3 \(example '007'\): 'score' is 'NaN'"),
        ("1.5", "", r"row 3 \(example '007'\): 'score' is empty"),
        ("1.5", "high", r"row 3: 'score' is 'high', which is not a number"),
        ("1.5", '"1,500"', "decimals or thousands"),
        ("0.5,=", "2,=", r"row 6 \(example '7'\).*\[0, 1\]"),
        ("7,2,", "7,1,", "row 6 .*step 1 is repeated from row 5"),
        ("7,2,", "7,3,", "example '7'.*gap in the steps: step 2 is missing"),
        ("\n7,0,", "\n7,3,", "step 0 is missing"),
        ("7,2,", "7,1.5,", "whole number"),
        ("7,2,", ",2,", "row 6: there is no 'id'"),
        ("score", "points", "no column 'score'.*'id', 'step', 'points'.*--score"),
        ("output", "score", "more than one column"),
        ("Zürich", "Zürich,Bern", "row 3: there are 6 cells"),
        ("=1+1", '"open', "row 6: a quote is out of place"),
        (CLEAN, "", "is empty"),
        (CLEAN, "id,score\n", "no rows"),
    ],
)
def test_a_fault_is_named(tmp_path, old, new, message):
    (tmp_path / "f.csv").write_text(CLEAN.replace(old, new), encoding="utf-8")
    with pytest.raises(confgen.Error, match=message):
        confgen.calibrate(confgen.read(tmp_path / "f.csv"), 0.5)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("f.csv", gzip.compress(CLEAN.encode()), "does not read as.*CSV UTF-8"),
        ("f.csv", CLEAN.replace("ü", "u").encode("utf-16-le"), "as UTF-8"),
        ("f.csv.gz", gzip.compress(CLEAN.encode())[:-9], "Cannot read"),
        ("f.xlsx", workbook({"Old": ROWS, "New": ROWS}), "'Old' and 'New' could both"),
        ("f.xlsx", workbook({"A": [[], ["id", "score"], ["a", "high"]]}), "row 3: 'score'"),
        ("f.jsonl", b'{"id": 1, "score": 1}\n{"id": ', "not valid JSON.*line 2"),
        ("f.jsonl", b'{"id": 1, "score": 1}\n\n{"id": 2, "score": NaN}', "line 3"),
        (
            "f.jsonl",
            b'{"id": "a", "score": [1, 2], "admissible": [1]}\n' * 1,
            "2 values of 'score' but 1",
        ),
        ("f.jsonl", b'{"id": "a", "score": [1]}\n' * 2, "line 2.*repeated"),
        ("f.json", b"[1, 2]", "expected an object"),
        ("f.parquet", b"id,score", "as Parquet"),
        ("f.xlsx", b"", "as a workbook"),
    ],
)
def test_a_broken_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(confgen.Error, match=message):
        confgen.read(tmp_path / name)


def test_an_empty_label_is_missing_not_zero(tmp_path):
    (tmp_path / "f.csv").write_text("id,score,admissible\na,1,\na,2,n/a\na,3,1\n")
    assert np.isnan(confgen.read(tmp_path / "f.csv").labels).tolist() == [True, True, False]


def test_seeded_choices_ignore_the_order_of_the_rows():
    from confgen.demo import ANSWERS

    table = pl.read_csv(ANSWERS.read_bytes(), infer_schema=False)
    tables = (table, table.sample(fraction=1, shuffle=True, seed=0))
    one, other = (
        confgen.calibrate(confgen.read(t), 0.9, select=confgen.Prefix("auto")) for t in tables
    )
    assert one == other


def test_a_workbook_keeps_every_digit(tmp_path):
    scores = [-1.2345678901234e-11, 0.123456789012345, 3]
    rows = [["id", "score"], *([k, score] for k, score in enumerate(scores))]
    (tmp_path / "f.xlsx").write_bytes(workbook({"A": rows}))
    data = confgen.read(tmp_path / "f.xlsx")
    assert (data.ids.tolist(), data.scores.tolist()) == (["0", "1", "2"], scores)


@pytest.mark.parametrize(
    "texts",
    [
        ['"Hamlet" is by whom?', "plain"],
        ['"It opens here', "is swallowed", 'and closes 5"'],
        ['a 5" disk', '"whole"', '"open'],
    ],
)
@pytest.mark.parametrize("repeats", [1, 30_000])
def test_tsv_with_no_quoting(tmp_path, texts, repeats):
    lines = (f"{k}\t{text}\t1\n" for k, text in enumerate(texts * repeats))
    (tmp_path / "f.tsv").write_text("id\toutput\tscore\n" + "".join(lines), "utf-8")
    assert confgen.read(tmp_path / "f.tsv").columns.values("output").tolist() == texts * repeats


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("repeats", [1, 5000])
def test_text_keeps_its_spaces(tmp_path, separator, repeats):
    texts = ["    return x", "return x", "  pad ", " ", ' "a", b'] * repeats
    with (tmp_path / "f.csv").open("w", newline="") as file:
        rows = ([text, f" {k}", " 1", text] for k, text in enumerate(texts))
        csv.writer(file, delimiter=separator).writerows([["input", "id", "score", "output"], *rows])
    data = confgen.read(tmp_path / "f.csv")
    assert data.columns.values("input").tolist() == data.columns.values("output").tolist() == texts
    assert (data.ids[0], data.scores[0]) == ("0", 1)


def test_an_apostrophe_is_text_unless_we_wrote_it(tmp_path):
    inputs = ["'-ology' means what?", "'=", "=1+1"]
    table = pl.DataFrame(
        {"id": [1, 2, 3], "input": inputs, "score": [1] * 3, "admissible": [1] * 3}
    )
    table.write_csv(tmp_path / "f.csv")
    assert confgen.read(tmp_path / "f.csv").columns.values("input").tolist() == inputs
    ours = table.with_columns(labelled_by=pl.lit("r"))
    confgen.export(ours, tmp_path / "g.csv")
    assert ",=1+1" not in (tmp_path / "g.csv").read_text("utf-8")
    assert confgen.read(tmp_path / "g.csv").columns.values("input").tolist() == inputs


@settings(max_examples=500)
@given(
    st.text(min_size=1),
    st.sampled_from(["", "# coding: cp1252\n", "id,output\n1,", "GIF89a", "\x1b$B$3$s\x1b(B"]),
)
def test_utf_8_is_never_taken_for_anything_else(text, start):
    text = start + text.replace("\0", "").replace("\ufeff", "")
    assert decoded(text.encode(), "f") == text


def outcome(read, *arguments):
    try:
        frame = read(*arguments)
    except confgen.Error as error:
        return str(error)
    return frame.data.to_dict(as_series=False), frame.rows.tolist()


PIECES = [
    ",",
    ",",
    "\n",
    "\r\n",
    "\r",
    '"',
    '""',
    ',"',
    '",',
    '"\n',
    " ",
    "x",
    "é",
    "id,score\n",
    "\t",
]


@settings(max_examples=1500)
@given(
    st.sampled_from(["", "\ufeff", "Title\n\n", '"A\ntitle",\n']),
    st.lists(st.sampled_from(PIECES), max_size=9).map("".join),
    st.sampled_from(",\t"),
)
def test_a_long_csv_file_reads_as_a_short_one_does(title, body, separator):
    raw = f"{title}id,score\n{body}".replace(",", separator).encode()
    short = outcome(delimited.read, raw, "f", ["id", "score"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_LONG", 0)
        assert outcome(delimited.read, raw, "f", ["id", "score"]) == short


VALUES = st.sampled_from(
    [None, 1, 2.5, "1", 'a "b": c', ":", "id", True, ["x"], [1], {"k": "v"}, 2**70]
)


@settings(max_examples=1000)
@given(
    st.lists(st.dictionaries(st.sampled_from(["id", "score", "list", "new"]), VALUES), max_size=2)
)
def test_a_long_json_lines_file_reads_as_a_short_one_does(changes):
    usual = {"id": "a", "score": 0.5, "list": ["x", "y"]}
    rows = [usual, {"id": "b"}, *(usual | change for change in changes)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_lines, "_START", 1)
        quick = json_lines.regular("\n".join(map(json.dumps, rows)).encode())
    assert quick is not None or changes
    assert quick is None or quick.rows() == from_records(rows).rows() or str(2**70) in str(changes)


@pytest.mark.parametrize("name", ["f.csv", "f.jsonl"])
def test_long_files_are_not_read_cell_by_cell(tmp_path, monkeypatch, name):
    table = pl.DataFrame({"id": range(50_000)}).with_columns(
        output=pl.format('It is "{}",\nsurely.', "id")
    )
    getattr(table, "write_csv" if name == "f.csv" else "write_ndjson")(tmp_path / name)
    for reader in ("delimited._rows", "json_lines.documents"):
        monkeypatch.setattr(f"confgen.tables.filetypes.{reader}", None)
    assert open_frame(tmp_path / name, ["id"]).data["output"].equals(table["output"])
