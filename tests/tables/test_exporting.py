"""An exported table gives the promise that its store gives."""

import polars as pl
import pytest
from cases import fake_task, numbers

import confgen
from confgen.formats.store import Store

OF_ANY_TABLE = " It assumes that no score looks at later items."
FORMATS = ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]


@pytest.fixture
def store(fake, db):
    confgen.collect(fake_task(fake), numbers(40), db)
    with Store(db) as opened:
        ids = confgen.read(db).ids[:30].tolist()
        opened.set("sample", {"seed": 0, "cluster": None, "size": 30, "ids": ids, "raised": 2})
    return db


def promise(source, **options):
    return confgen.calibrate(confgen.read(source, **options), 0.6).promise


def exported(store, name="t.csv"):
    confgen.export(store, path := store.with_name(name))
    return path


@pytest.mark.parametrize(
    ("recorded", "words"),
    [
        ({}, "enlarged 2 times"),
        ({}, "The labels are as judged by"),
        ({"own_lengths": True}, "ends sequences as calibration did"),
        ({"withdrawn": 3}, "3 unfinished questions were withdrawn"),
        ({"kind": "claims", "rule": {"select": "filter", "require": "all"}}, "claim"),
        ({"rule": {"select": "vote"}, "answer": {"kind": "number"}}, "compared as number"),
        ({"outdated": ["scores", "labels"]}, "scores and labels come from confgen"),
    ],
)
def test_every_format_keeps_the_promise(store, recorded, words):
    with Store(store) as opened:
        opened.set("process", opened.get("process") | recorded)
    assert words in (expected := promise(store))
    for suffix in FORMATS:
        assert promise(exported(store, f"t.{suffix}")).replace(OF_ANY_TABLE, "") == expected
    assert promise(exported(store.with_name("t.csv"), "again.json")) == promise(exported(store))


def test_a_sample_that_tore_clusters_apart_is_still_refused(store):
    with pytest.raises(confgen.Error, match="not drawn by 'input'"):
        confgen.calibrate(confgen.read(exported(store)), 0.6, cluster="input")


def test_a_part_keeps_the_record_which_names_no_prompt_or_address(store, fake):
    path = exported(store)
    assert "enlarged" in promise(pl.read_csv(path).filter(pl.col("id") != pl.col("id").first()))
    assert fake.url not in path.read_text("utf-8")
    assert confgen.read(path).record.generator is None
    assert not confgen.read(path).columns.has("confgen_record")


@pytest.mark.parametrize("option", [{"label": "mine"}, {"columns": {"admissible": "mine"}}])
def test_other_labels_are_not_credited_to_the_judge(store, option):
    table = pl.read_csv(exported(store)).with_columns(mine=1)
    assert "as judged by" in promise(table)
    assert "as judged by" not in promise(table, **option)


def test_joined_or_damaged_records_are_named(store):
    table = pl.read_csv(exported(store))
    other = table.with_columns(id=pl.format("b{}", "id"), confgen_record=pl.lit("{}"))
    with pytest.warns(UserWarning, match="different runs"):
        assert "as judged by" not in promise(pl.concat([table, other], how="vertical_relaxed"))
    for cell in ("{", "[]", 1):
        with pytest.raises(confgen.Error, match=r"'confgen_record'.*Delete"):
            confgen.read(table.with_columns(confgen_record=pl.lit(cell)))
