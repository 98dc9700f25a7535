"""Asking only for labels that matter; the spreadsheet; the page in a browser."""

import base64
import copy
import csv
import runpy
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from cases import (
    GAMMAS,
    NAMES,
    REQUIREMENTS,
    datasets,
    fake_task,
    numbers,
    questions,
    rules,
    samples,
    selector,
    threshold_or_none,
)
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

import confgen
from confgen.core.calibration import rule_of
from confgen.core.labelling import wanted
from confgen.core.targets import Target
from confgen.labels.desk import Desk
from confgen.labels.views import panels
from confgen.store import Store


def label_as_asked(whole, gamma, select, require="any", confidence=None, trust=True):
    rule, target = (
        rule_of(whole, select, require, "enforce", 0),
        Target.of(gamma, confidence, False, None),
    )
    partial = copy.copy(whole)
    partial.labels = np.full(len(whole.scores), np.nan)
    while len((plan := wanted(partial, rule, target, trust_lengths=trust)).items):
        batch = plan.items[: plan.sure]
        assert np.isnan(partial.labels[batch]).all()
        assert plan.possible[batch].all()
        partial.labels[batch] = whole.labels[batch]
    return partial, plan


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=80)
@given(
    data=st.data(),
    gamma=GAMMAS,
    require=st.sampled_from(["any", "all", *REQUIREMENTS]),
    trust=st.booleans(),
)
def test_the_threshold_is_what_labelling_everything_gives(name, data, gamma, require, trust):
    rule, whole = data.draw(rules(name, require)), samples(data.draw(datasets(name, most=9)))
    options = {"select": selector(rule), "require": require}
    partial, plan = label_as_asked(whole, float(gamma), **options, trust=trust)
    options["trust_lengths"] = trust
    assert (
        plan.threshold
        == threshold_or_none(partial, gamma, **options)
        == threshold_or_none(whole, gamma, **options)
    )


@pytest.mark.parametrize(
    ("select", "require", "confidence", "most"),
    [
        ("prefix", "any", None, 0.4),
        ("prefix", "any", 0.95, 0.45),
        ("filter", "all", None, 0.5),
        (confgen.First(exhausted="abstain"), "any", None, 0.3),
        (confgen.Prefix("auto"), "any", None, 0.6),
    ],
)
def test_few_labels_are_asked(select, require, confidence, most):
    whole = confgen.Samples(*questions(np.random.default_rng(0), 300))
    options = {"select": select, "require": require, "confidence": confidence}
    partial, _ = label_as_asked(whole, 0.8, **options)
    assert np.mean(~np.isnan(partial.labels)) < most
    found, expected = (confgen.calibrate(data, 0.8, **options) for data in (partial, whole))
    assert (found.threshold, found.level) == (expected.threshold, expected.level)
    (low, high), (least, most) = (one.cutoffs[0].ceiling_interval for one in (found, expected))
    assert low <= least < most <= high
    with pytest.raises(confgen.Error, match="label"):
        confgen.calibrate(partial, 0.8, select="cover", require="recall")


@pytest.mark.parametrize(
    ("name", "score", "gamma", "most"),
    [("triviaqa_llama13b", "count_so_far", 0.7, 1708), ("nq_gpt35", "logprob", 0.55, 9791)],
)
def test_label_counts_on_real_data(public, monkeypatch, name, score, gamma, most):
    data = confgen.read(public(name), score=score)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    labels_asked = runpy.run_path(str(ROOT / "benchmarks" / "labels.py"))["labels_asked"]
    assert labels_asked(data, gamma, "prefix", "any")[0] <= most


def test_people_override_the_judge_and_the_store_keeps_who_said_what(fake, tmp_path):
    confgen.collect(fake_task(fake), numbers(40), path := tmp_path / "run.db")
    judged = confgen.read(path)
    with Store(path) as store:
        desk = Desk(store, judged, raters=3)
        item = desk.next("ana")
        for rater, label in (("ana", 1), ("ben", 0)):
            desk.vote(rater, item, label)
        assert np.isnan(confgen.read(path).labels[item])
        assert desk.next("cy") == item != desk.next("ana")
        desk.vote("cy", item, 1)
        assert desk.agreement() == {
            "pairs": 3,
            "share": pytest.approx(1 / 3),
            "kappa": pytest.approx(-0.5),
        }
        assert Desk(store, judged, keep_judged=True).status()["done"]
    confgen.collect(fake_task(fake, judge="f1"), numbers(40), path)
    data = confgen.read(path)
    assert (data.labels[item], data.columns.values("labelled_by")[item]) == (2 / 3, "ana, ben, cy")
    promise = confgen.calibrate(data, 0.5).promise
    assert "people (ana, ben, cy) for 1 item, and for" in promise
    assert "more by token F1" in promise


FORMULAS = ["=1+1", "+3", "-5", "@home", "'=x"]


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


PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


def test_only_images_within_the_runs_folder_are_read(tmp_path):
    (inside := tmp_path / "run").mkdir()
    for path in (inside / "a.gif", tmp_path / "secret.gif", inside / "notes.txt"):
        path.write_bytes(PIXEL)
    (inside / "link.gif").symlink_to(tmp_path / "secret.gif")
    names = [
        "a.gif",
        "../secret.gif",
        str(tmp_path / "secret.gif"),
        "link.gif",
        "notes.txt",
        "a\0.gif",
    ]
    data = confgen.Samples([[0] * 6], outputs=[names])
    assert ["image" in panels(data, item, inside)[0] for item in range(6)] == [True] + [False] * 5


MARKUP = "</p><img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>"


def test_two_raters_a_restart_and_markup(browser, server, tmp_path):
    (tmp_path / "a.gif").write_bytes(PIXEL)
    table = {
        "id": ["a", "a", "a", "b"],
        "input": [f"User: {MARKUP}\nAssistant: which?"] * 3 + ["Draw"],
        "reference": [MARKUP] * 3 + ["a.gif"],
        "output": [MARKUP, MARKUP, "plain", "a.gif"],
        "score": [0.123456] * 4,
    }
    pl.DataFrame(table).write_csv(tmp_path / "t.csv")
    process, address = server("label", "t.csv", "--raters", 2)
    traffic = []

    def join(name):
        page = browser.new_context().new_page()
        page.on("request", lambda request: traffic.append(request.url))
        page.goto(address)
        page.get_by_label("Your name").fill(name)
        page.keyboard.press("Enter")
        page.locator("#panels .output").wait_for()
        return page

    def press(page, key, then):
        with page.expect_response("**/act") as reply:
            page.keyboard.press(key)
        assert "123456" not in reply.value.text()
        page.locator(f'#panels[data-item="{then}"]').wait_for(state="attached")

    ana, ben = join("ana"), join("<b>ben")
    assert (
        ana.locator(".output p").inner_text()
        == ana.locator(".turn").first.inner_text().strip()
        == MARKUP
    )
    assert "at most 6 to go" in ana.locator("#count").inner_text()
    press(ana, "n", then=2)
    press(ana, "u", then=0)
    press(ana, "y", then=2)
    press(ana, "l", then=3)
    assert ana.locator(".picture img").count() == 2
    press(ben, "n", then=2)
    process.kill()
    process.wait()
    ben.keyboard.press("y")
    assert "Not saved" in ben.locator("#fault:not([hidden])").inner_text()
    server("label", "t.csv", port=address.rpartition(":")[2])
    press(ben, "y", then=3)
    press(ben, "y", then="null")
    assert "Waiting" in ben.locator("#end").inner_text()
    press(ana, "y", then=2)
    press(ana, "y", then="null")
    assert "Done" in ana.locator("#end").inner_text()
    assert "<b>ben 3 · raters agree on 67% of 3 pairs" in ana.locator("#raters").inner_text()
    assert ana.title() == "Label · confgen"
    assert all(url.startswith((address, "data:")) for url in traffic)
    assert confgen.read(tmp_path / "t.labels.db").labels.tolist() == [0.5, 0.5, 1, 1]
    with closing(sqlite3.connect(tmp_path / "t.labels.db")) as store:
        assert store.execute("SELECT count(*) FROM labels WHERE rater = 'ana'").fetchone() == (3,)
