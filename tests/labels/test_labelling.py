"""Whose labels count; the sample; corrections to the table; the spreadsheet."""

import csv
import json
import re
import shlex
import socket
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from cases import fake_task, numbers, questions
from conftest import ROOT

import confgen
from confgen.core.calibration import Calibration
from confgen.core.data import Strata
from confgen.core.guarantees import guarantee_of
from confgen.core.rules import RuleSpec
from confgen.files import reading_as
from confgen.formats.store import Store
from confgen.labels import agreement
from confgen.labels.importing import store_table
from confgen.labels.queue import Queue
from confgen.labels.sample import draw_sample
from confgen.labels.sheets import export_open, import_answers


def stored(table, folder):
    """The path of the labels store of this table, and what bringing it up to date said."""
    pl.DataFrame(table).write_csv(folder / "t.csv")
    with Store(path := folder / "t.labels.db", create=True) as store:
        return path, store_table(folder / "t.csv", store, "score", None, None, None)


def say(path, *votes):
    with Store(path) as store:
        queue = Queue(store, confgen.read(path))
        for rater, item, label in votes:
            queue.vote(queue.rater(rater), item, label)


def labels_in(path):
    return [None if np.isnan(one) else one for one in confgen.read(path).labels]


def simulated(count, seed=0, items=4):
    """A table whose outputs give their own labels away, and those labels."""
    scores, labels = questions(np.random.default_rng(seed), count, items=items)
    outputs = [f"{('no', 'yes')[int(one)]} {k}" for k, one in enumerate(labels.ravel())]
    ids = np.repeat(np.arange(count), items)
    return pl.DataFrame({"id": ids, "output": outputs, "score": scores.ravel()}), labels.ravel()


def in_rounds(cli, folder, *arguments):
    """Fill in sheets until none comes. Returns all that was printed, and the number of labels."""
    printed, count, sheet = cli(*arguments, "--export", "s.csv").stdout, 0, folder / "s.csv"
    while sheet.exists():
        rows = pl.read_csv(sheet).with_columns(label=pl.col("output").str.extract(r"(\w+)"))
        rows.write_csv(folder / "done.csv")
        sheet.unlink()
        count += len(rows)
        printed += cli(*arguments, "--import", "done.csv", "--rater", "r", "--export", sheet).stdout
    return " ".join(printed.split()), count


def test_people_override_the_judge_and_the_store_keeps_who_said_what(fake, tmp_path):
    confgen.collect(fake_task(fake), numbers(40), path := tmp_path / "run.db")
    judged = confgen.read(path)
    with Store(path) as store:
        store.set("raters", 3)
        queue = Queue(store, judged)
        item = queue.next("ana")
        for rater, label in (("ana", 1), ("ben", 0)):
            queue.vote(rater, item, label)
        assert np.isnan(confgen.read(path).labels[item])
        assert queue.next("cy") == item != queue.next("ana")
        queue.vote("cy", item, 1)
        assert (
            agreement.among_raters(queue) == "Raters agree on 33% of 3 pairs of labels, κ = -0.50."
        )
        store.set("keep_judged", True)
        assert not len(Queue(store, judged).open_items())
    confgen.collect(fake_task(fake, judge="f1"), numbers(40), path)
    data = confgen.read(path)
    assert (data.labels[item], data.columns.values("labelled_by")[item]) == (2 / 3, "ana, ben, cy")
    promise = confgen.calibrate(data, 0.5).promise
    assert "people (ana, ben, cy) for 1 item, and for" in promise
    assert "more by token F1" in promise


FORMULAS = ["=1+1", "+3", "-5", "@home", "'=x"]


@pytest.mark.slow
def test_rounds_in_a_spreadsheet(cli, tmp_path):
    scores, labels = questions(np.random.default_rng(0), 40, items=5)
    ids = [f"{k:03}" for k in range(40)]
    table = {"id": ids, "input": ids, "score": scores.tolist(), "output": [FORMULAS] * 40}
    pl.DataFrame(table).write_parquet(tmp_path / "t.parquet")
    arguments = ["label", "t.parquet", "--gamma", 0.7]
    cli(*arguments, "--export", "0.csv")
    for number in range(6):
        if not (sheet := tmp_path / f"{number}.csv").exists():
            break
        rows = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
        assert all(row["output"][0] == "'" for row in rows)
        said = [
            ("no", "Yes")[int(labels[int(row["input"]), FORMULAS.index(row["output"][1:])])]
            for row in rows
        ]
        lines = [
            f"{row['item']};{answer};{int(row['input'])}"
            for row, answer in zip(rows, said, strict=True)
        ]
        sheet.write_text("\n".join(["Item;Label;Input", *lines[::-1]]), "utf-16")
        printed = cli(
            *arguments, "--import", sheet, "--rater", "ana", "--export", f"{number + 1}.csv"
        ).stdout
    assert "No further label can move the threshold" in printed
    cli("export", "t.labels.db", "-o", "back.csv")
    back = confgen.read(tmp_path / "back.csv")
    assert (back.ids.tolist(), back.columns.values("output")[:5].tolist()) == (ids, FORMULAS)
    assert np.isnan(back.labels).mean() > 0.5
    assert (
        confgen.calibrate(back, 0.7).threshold
        == confgen.calibrate(confgen.Samples(scores, labels), 0.7).threshold
    )
    (tmp_path / "bad.csv").write_text("item,label\nitem0xffffff,yes\n")
    assert "row 2" in cli(*arguments, "--import", "bad.csv", "--rater", "ana", status=2).stderr
    assert "may hold labels" in cli(*arguments, "--export", "0.csv", status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        ["--select", "first", "--among-answered"],
        ["--select", "first", "--exhausted", "abstain", "--group", "kind", "--seed", "3"],
    ],
)
def test_a_promise_from_a_sample(cli, tmp_path, flags):
    table, labels = simulated(2000)
    table = table.with_columns(kind=pl.col("id") % 2).rename({"id": "question"})
    table.write_csv(tmp_path / "t.csv")
    flags = ["--gamma", 0.7, "--id", "question", *flags]
    printed, count = in_rounds(cli, tmp_path, "label", "t.csv", "--examples", 150, *flags)
    assert count <= 2 * 150
    low, high, most = map(
        int, re.search(r"about (\d+) to (\d+) .*?at most (\d+)", printed).groups()
    )
    assert 0.8 * low < count < min(1.25 * high, most + 1)
    cli(*shlex.split(printed.rpartition("Next: confgen ")[2]))
    policy = json.loads((tmp_path / "policy.json").read_text("utf-8"))
    assert policy["promise"] in printed
    drawn = confgen.read(tmp_path / "t.labels.db").columns.numbers("in_label_sample") == 1
    assert drawn.sum() == 150 * 4
    table.with_columns(admissible=labels).filter(drawn).write_csv(tmp_path / "whole.csv")
    whole = json.loads(cli("calibrate", "whole.csv", *flags, "--json").stdout)
    assert [(one["threshold"], one["n"]) for one in whole["cutoffs"]] == [
        (one["threshold"], one["n"]) for one in policy["cutoffs"]
    ]
    assert "t.labels.db" in cli("calibrate", "t.csv", *flags, status=2).stderr
    assert "from 2,000 examples" in cli("apply", "policy.json", "t.labels.db", "-o", "o.csv").stdout


def test_the_level_that_is_foreseen_is_the_policys(cli, tmp_path):
    simulated(400)[0].write_csv(tmp_path / "t.csv")
    printed, _ = in_rounds(cli, tmp_path, "label", "t.csv", "--examples", 150, "--gamma", 0.6)
    (level,) = set(re.findall(r"at least ([\d.]+%) with 95% confidence", printed))
    assert f"is right for at least {level} of new examples" in printed


def test_a_target_out_of_reach_leads_to_one_within_it(cli, tmp_path):
    table, labels = simulated(200)
    table.write_csv(tmp_path / "t.csv")
    flags = "--gamma", 0.97, "--select", "first", "--question", "Is it good?"
    printed, _ = in_rounds(cli, tmp_path, "label", "t.csv", *flags)
    assert "0.97 is out of reach" in printed
    assert "Is it good?" in next_command(printed)
    printed, _ = in_rounds(cli, tmp_path, *next_command(printed))
    assert "chosen after seeing the labels" in printed
    policy = json.loads(cli(*next_command(printed), "--json").stdout)
    assert policy["promise"] in printed
    with pytest.raises(confgen.Unreachable) as error:
        confgen.calibrate(confgen.read(table.with_columns(admissible=labels)), 0.97, select="first")
    assert policy["gamma"] <= error.value.highest_gamma < policy["gamma"] + 0.01


def next_command(printed):
    return shlex.split(printed.rpartition("Next: confgen ")[2])


@pytest.mark.parametrize("columns", [{"score": range(4)}, {}], ids=["only no", "no scores"])
def test_labels_that_support_no_target_still_end_in_a_command(cli, tmp_path, columns):
    table = {"id": range(4), "output": ["no"] * 4, "admissible": [0] * 4}
    pl.DataFrame(table | columns).write_csv(tmp_path / "t.csv")
    printed = cli("label", "t.csv", "--export", "s.csv").stdout
    assert "95%" not in printed
    assert "Saved" in cli(*next_command(printed)).stdout


def test_a_refused_command_saves_nothing(cli, tmp_path):
    def contents():
        with closing(sqlite3.connect(tmp_path / "t.labels.db")) as db:
            return list(db.iterdump())

    pl.DataFrame(TABLE).write_csv(tmp_path / "t.csv")
    cli("label", "t.csv", "--gamma", 90, status=2)
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]
    cli("label", "t.csv", "--export", sheet := tmp_path / "s.csv")
    pl.read_csv(sheet).with_columns(label=1).write_csv(sheet)
    before, flags = contents(), ["--raters", 2, "--keep-judged", "--examples", 3]
    pl.DataFrame(TABLE).reverse().write_csv(tmp_path / "t.csv")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for refused in (
            ["--gamma", 90],
            ["--select", "frist", "--export", "new.csv"],
            ["--port", taken.getsockname()[1]],
            ["--import", sheet, "--rater", "ana", "--export", sheet],
        ):
            assert not cli("label", "t.csv", *flags, *refused, status=2).stdout
            assert contents() == before, refused


def test_no_worse_without_a_target_asks_only_where_the_answers_differ(cli, tmp_path):
    outputs = [["yes", "Yes", "yes"], ["no", "yes", "yes"], ["no", "no", "yes"]]
    table = {"id": [0, 1, 2], "input": ["same", "differs", "outvoted"], "output": outputs}
    pl.DataFrame(table).write_parquet(tmp_path / "t.parquet")
    cli("label", "t.parquet", "--select", "vote", "--require", "no-worse", "--export", "s.csv")
    asked = pl.read_csv(tmp_path / "s.csv").select("input", "output").rows()
    assert asked == [("differs", "no"), ("differs", "yes")]


def sample_of(path, size, seed=0, cluster=None):
    with Store(path) as store:
        draw_sample(store, confgen.read(path), size, seed, cluster)
    return set(confgen.read(path).sampled().ids)


def test_a_sample_ignores_row_order_and_only_grows(tmp_path):
    table, _ = simulated(300, items=1)
    (other := tmp_path / "other").mkdir()
    path, reversed_ = stored(table, tmp_path)[0], stored(table.reverse(), other)[0]
    larger, first = sample_of(path, 80), sample_of(path, 50)
    assert larger > first == sample_of(reversed_, 50)
    assert 100 < np.mean([int(one) for one in first]) < 200
    say(path, *(("r", item, 1) for item in range(300)))
    with pytest.raises(confgen.Error, match="labelling has begun"):
        sample_of(path, 49)
    assert "enlarged" not in confgen.calibrate(confgen.read(path), 0.5).promise
    assert sample_of(path, 90, seed=7) == sample_of(reversed_, 90)
    confgen.export(path, tmp_path / "out.csv")
    policy = confgen.calibrate(confgen.read(path), 0.5)
    assert policy.n == confgen.calibrate(confgen.read(tmp_path / "out.csv"), 0.5).n == 90
    assert "enlarged once" in policy.promise
    with pytest.raises(confgen.Error, match="lacks 1 of the examples that were drawn"):
        stored(table.filter(pl.col("id") != int(min(first))), tmp_path)


def test_clusters_are_drawn_whole(tmp_path):
    table = simulated(300, items=1)[0].with_columns(user=pl.col("id") // 7, admissible=1)
    path, _ = stored(table, tmp_path)
    assert len({int(one) // 7 for one in sample_of(path, 70, cluster="user")}) in (10, 11)
    assert confgen.calibrate(confgen.read(path), 0.5, cluster="user").n in (10, 11)
    with pytest.raises(confgen.Error, match="not drawn by 'output'"):
        confgen.calibrate(confgen.read(path), 0.5, cluster="output")


def test_a_sample_that_is_labelled_sparingly_keeps_the_promise(tmp_path):
    """The table is sorted from easy to hard, so its first examples would not do."""
    rng, count = np.random.default_rng(0), 600
    scores = np.sort(rng.random(count))[::-1]
    labels = rng.random(count) < scores
    table = {"id": np.arange(count), "output": ["x"] * count, "score": scores}
    path, rates = stored(table, tmp_path)[0], []
    rule = RuleSpec(select="first", exhausted="abstain").build()
    for seed in range(60):
        with Store(path) as store:
            for name in ("labels", "history", "meta WHERE key = 'sample'"):
                store.db.execute(f"DELETE FROM {name}")
            draw_sample(store, confgen.read(path), 39, seed, None)
            part = (samples := confgen.read(path)).sampled()
            goal = Calibration(part, rule, Strata.of(part), 0, False), guarantee_of(0.8)
            queue = Queue(store, samples, goal)
            while (item := queue.next("r")) is not None:
                queue.vote("r", item, float(labels[item]))
        policy = confgen.calibrate(confgen.read(path), 0.8, select=rule.selector)
        rates.append((np.mean(labels | (scores <= policy.threshold)), policy.level))
    achieved, levels = np.transpose(rates)
    assert achieved.mean() == pytest.approx(0.8, abs=0.025)
    assert np.mean(achieved < levels) <= 0.1


def test_a_large_queue_plans_ahead_and_still_ends_at_the_same_threshold(tmp_path, monkeypatch):
    monkeypatch.setattr("confgen.labels.queue._PLANNED_AT_ONCE", 0)
    table, labels = simulated(150)
    samples = confgen.read(path := stored(table, tmp_path)[0])
    goal = Calibration(samples, RuleSpec().build(), Strata.of(samples), 0, False), guarantee_of(0.6)
    with Store(path) as store:
        queue = Queue(store, samples, goal)
        while (item := queue.next("r")) is not None:
            queue.vote("r", item, float(labels[item]))
    whole = confgen.read(table.with_columns(admissible=labels))
    assert (
        confgen.calibrate(confgen.read(path), 0.6).threshold
        == confgen.calibrate(whole, 0.6).threshold
    )


TABLE = {
    "id": ["a", "b", "c", "d"],
    "input": ["France?", "Italy?", "Spain?", "Peru?"],
    "reference": ["Paris", "Milan", "Madrid", "Lima"],
    "output": ["Paris", "Rome", "Seville", "Lima"],
    "score": [1, 2, 3, 4],
    "admissible": [None, None, None, 0],
}


def test_corrections_to_the_table_are_taken_up(tmp_path):
    path, _ = stored(TABLE, tmp_path)
    say(path, ("ana", 0, 1), ("ana", 1, 0), ("ana", 2, 0))
    assert stored(TABLE, tmp_path)[1] is None
    corrected = pl.DataFrame(
        TABLE
        | {"reference": ["Paris", "Rome", "Madrid", "Lima"], "admissible": [None] * 3 + [1]}
        | {"input": ["France?", "Italy?", "Andalusia?", "Peru?"], "history": ["Hello"] * 4}
    ).reverse()
    corrected.write_csv(tmp_path / "t.csv")
    with pytest.raises(confgen.Error, match=r"t\.csv has changed"):
        confgen.calibrate(confgen.read(path), 0.1)
    assert "2 changed" in stored(corrected, tmp_path)[1]
    assert labels_in(path) == [1, None, None, 1]
    assert confgen.read(path).columns.values("reference")[2] == "Rome"
    stored(TABLE, tmp_path)
    assert labels_in(path) == [1, 0, 0, 0]


def test_a_sheet_follows_its_items_and_refuses_changed_ones(tmp_path):
    path, _ = stored(TABLE, tmp_path)
    with Store(path) as store:
        export_open(Queue(store, confgen.read(path)), sheet := tmp_path / "s.csv")
    rows = pl.read_csv(sheet)
    stored(
        pl.DataFrame(TABLE | {"reference": ["Paris", "Rome", "Madrid", "Lima"]}).reverse(), tmp_path
    )
    with Store(path) as store:
        queue = Queue(store, confgen.read(path))
        rows.with_columns(label=pl.Series([1, 0, 0])).write_csv(sheet)
        with pytest.raises(confgen.Error, match="row 3"):
            import_answers(queue, sheet, "ana")
        rows.with_columns(label=pl.Series([1, None, 0])).write_csv(sheet)
        import_answers(queue, sheet, "ana")
    assert labels_in(path) == [0, 0, None, 1]


def test_what_0_1_0_stored_and_exported_still_counts(cli, tmp_path):
    """Its store has "Ana" and "ana" as two raters of the first item."""
    with closing(sqlite3.connect(path := tmp_path / "t.labels.db")) as db:
        db.executescript((ROOT / "tests" / "stored" / "labels-1.sql").read_text("utf-8"))
    assert labels_in(path) == [1, 0, None, 0]
    assert confgen.read(path).record.judged_by.startswith("people (Ana) for 2 items")
    pl.DataFrame(TABLE).write_csv(tmp_path / "t.csv")
    cli("label", "t.csv", "--import", ROOT / "tests" / "stored" / "sheet-1.csv", "--rater", "ANA")
    assert labels_in(path) == [1, 0, 0, 0]
    with closing(sqlite3.connect(path)) as db:
        entries = db.execute("SELECT rater, example, label FROM history").fetchall()
    assert entries == [("Ana", 1, 0), ("Ana", 2, 0), ("Ana", 1, 1), ("Ana", 3, 0)]


def test_one_person_is_one_rater(tmp_path):
    path, _ = stored(TABLE, tmp_path)
    with Store(path) as store:
        store.set("raters", 2)
    say(path, ("Ana María", 0, 1))
    say(path, (" ana  mari\u0301a", 0, 1))
    assert labels_in(path)[0] is None


def test_the_judge_is_held_against_people(cli, tmp_path):
    pl.DataFrame(TABLE).drop("admissible").write_csv(tmp_path / "t.csv")
    cli("label", "t.csv", "--label", "match", "--export", "s.csv")
    sheet = pl.read_csv(tmp_path / "s.csv").with_columns(label=pl.Series([0, 1, 0, 0]))
    sheet.write_csv(tmp_path / "s.csv")
    printed = cli("label", "t.csv", "--label", "match", "--import", "s.csv", "--rater", "r").stdout
    assert "accepted 2 of the 3 items (67%) that people rejected" in " ".join(printed.split())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": [None] * 4}, "nothing to judge"),
        ({"output": ["a.png", "b.png", "c.png", "d.png"]}, "'a.png' cannot be shown"),
        ({"output": ["https://example.invalid/a.png"] * 4}, "cannot be shown"),
    ],
)
def test_what_cannot_be_judged_is_refused(cli, tmp_path, change, message):
    pl.DataFrame(TABLE | change).write_csv(tmp_path / "t.csv")
    assert message in cli("label", "t.csv", "--export", "s.csv", status=2).stderr


def test_an_input_in_the_first_row_only_is_shown_for_all(tmp_path):
    table = {"id": ["a"] * 3, "input": ["Why?", None, None], "output": ["x", "y", "x"]}
    path, _ = stored(table, tmp_path)
    with Store(path) as store:
        export_open(Queue(store, confgen.read(path)), tmp_path / "s.csv")
    assert pl.read_csv(tmp_path / "s.csv")["input"].to_list() == ["Why?"] * 2


def test_a_tables_judge_counts_only_if_it_is_kept_and_the_promise_says_so(cli, tmp_path):
    pl.DataFrame(TABLE).drop("admissible").with_columns(judge_label=1).write_csv(tmp_path / "t.csv")
    assert (
        "no t.labels.db"
        in cli("label", "t.csv", "--import", "s.csv", "--rater", "r", status=2).stderr
    )
    assert "Wrote 4 items" in cli("label", "t.csv", "--export", "s.csv").stdout
    printed = cli("label", "t.csv", "--gamma", 0.5, "--keep-judged", "--export", "u.csv").stdout
    assert "as judged by the judge of the column" in " ".join(printed.split())


def test_what_0_2_0_stored_and_exported_still_counts(cli, tmp_path):
    """Three of its four examples were drawn, and two of those are labelled."""
    kept = ROOT / "tests" / "stored"
    with closing(sqlite3.connect(path := tmp_path / "t.labels.db")) as db:
        db.executescript((kept / "labels-2.sql").read_text("utf-8"))
    cli("label", path, "--import", kept / "sheet-2.csv", "--rater", "ana")
    assert (len(confgen.read(path)), confgen.read(path).sampled().labels.tolist()) == (4, [1, 1, 0])


def test_a_table_is_read_again_in_another_encoding(tmp_path):
    (table := tmp_path / "t.csv").write_bytes("id,score,output\n1,1,příliš\n".encode("cp1250"))
    for encoding in ("cp1252", "cp1250"):
        with Store(path := tmp_path / "t.db", create=True) as store, reading_as(encoding):
            store_table(table, store, "score", None, None, None)
    assert confgen.read(path).columns.values("output").tolist() == ["příliš"]


def test_no_target_is_spoken_of_as_set_if_none_was(cli, tmp_path):
    (tmp_path / "sh.csv").write_text("id,score,output\na,1,x\nb,1,y\n")
    cli("label", "sh.csv", "--export", "s.csv")
    pl.read_csv(tmp_path / "s.csv").with_columns(label=pl.lit("yes")).write_csv(tmp_path / "s.csv")
    printed = cli("label", "sh.csv", "--import", "s.csv", "--rater", "ann").stdout
    assert "No --gamma was given, and the usual 0.9 is out of reach" in printed
