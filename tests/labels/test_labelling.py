"""Whose labels count; the spreadsheet; the page in a browser."""

import base64
import csv
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from cases import (
    fake_task,
    numbers,
    questions,
)

import confgen
from confgen.formats.store import Store
from confgen.labels.queue import Queue
from confgen.labels.views import panels


def test_people_override_the_judge_and_the_store_keeps_who_said_what(fake, tmp_path):
    confgen.collect(fake_task(fake), numbers(40), path := tmp_path / "run.db")
    judged = confgen.read(path)
    with Store(path) as store:
        queue = Queue(store, judged, raters=3)
        item = queue.next("ana")
        for rater, label in (("ana", 1), ("ben", 0)):
            queue.vote(rater, item, label)
        assert np.isnan(confgen.read(path).labels[item])
        assert queue.next("cy") == item != queue.next("ana")
        queue.vote("cy", item, 1)
        assert queue.agreement() == {
            "pairs": 3,
            "share": pytest.approx(1 / 3),
            "kappa": pytest.approx(-0.5),
        }
        assert Queue(store, judged, keep_judged=True).status()["done"]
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
