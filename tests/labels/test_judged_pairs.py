"""People's blind check of a gateway's judge: the sample, sheets, the page, and the export."""

import json
import signal
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest

import confgen
from confgen import loop
from confgen.formats.store import Store
from confgen.labels import pairs

MARKUP = "<img src=x onerror=\"document.title='run'\">"


def small(messages):
    number = int(messages[-1]["content"].split()[-1])
    return ("Right", f"Wrong {MARKUP}", "Wrong, but polite", "Fine", "Fine, but rude")[number % 5]


def judge(example, output, full_output):
    return output in ("Fine", "Wrong, but polite")


@contextmanager
def serving(path, require="as-good", count=10, **options):
    """Keep a store open, in which the first `count` requests have run in full."""
    models = {"small": small, "large": lambda messages: "Right"}
    stages = [{"model": {"function": model, "name": name}} for name, model in models.items()]
    judged = {"judge": judge} if require == "as-good" else {}
    task = confgen.Task(stage=stages, rule={"require": require}, **judged)
    with confgen.SelfCalibrating(task, 0.99, path, **options) as model:
        for number in range(count):
            model(f"Question {number}")
            loop.blocking(model._shared.running.wind_up(60))
        yield model


@pytest.fixture
def live(tmp_path):
    with serving(path := tmp_path / "task.live.db", count=5, keep_text=True):
        pass
    return path


def said(done):
    return " ".join((done.stdout + done.stderr).split())


def honest(a, b):
    return "a" if "Wrong" in a else "b" if "Wrong" in b else "neither"


def test_sheets_show_where_the_judge_and_people_differ(cli, live, tmp_path):
    before = live.read_bytes()
    first = said(cli("label", live.name, "--export", "s.csv"))
    assert "4 of the 5 judged pairs. It leaves out 1 with identical replies." in first
    sheet = pl.read_csv(tmp_path / "s.csv")
    assert sheet.columns == ["item", "label", "input", "reply_a", "reply_b"]
    importing = "--import", "s.csv", "--rater", "ana"
    sheet.with_columns(label=pl.lit("yes")).write_csv(tmp_path / "s.csv")
    assert "A, B or neither" in said(cli("label", live.name, *importing, status=2))
    words = [honest(*row).upper() for row in sheet.select("reply_a", "reply_b").rows()]
    sheet.with_columns(label=pl.Series(words)).write_csv(tmp_path / "s.csv")
    found = said(cli("label", live.name, *importing))
    assert "clearly worse, the judge passed 1 of 2: 50% (95% interval 1% to 99%)" in found
    assert "fine, the judge failed 1 of 2: 50%" in found
    assert "name a new store with -o" in said(cli("label", live.name, "--examples", 3, status=2))
    assert live.read_bytes() == before
    live.unlink()
    assert "judge passed 1 of 2" in said(cli("label", "task.live.pairs.db", "--export", "t.csv"))


@pytest.mark.parametrize("size", [50, 150, 400])
def test_the_sample_stands_for_the_traffic_and_hides_the_sides(size):
    judged = [
        {"input": "", "outputs": ["cheap", "full"], "passed": weight > 1, "weight": weight}
        for weight in [1] * 300 + [27] * 100
    ]
    samples = [pl.DataFrame(pairs.draw(judged, size)["pairs"]) for _ in range(40)]
    shares = [np.average(sample["passed"], weights=sample["weight"]) for sample in samples]
    assert np.mean(shares) == pytest.approx(0.9, abs=0.02)
    drawn = pl.concat(samples, how="vertical_relaxed")
    assert ((drawn["a"] == "cheap") == (drawn["cheap"] == "a")).all()
    assert (drawn["cheap"] == "a").mean() == pytest.approx(0.5, abs=0.05)


def test_the_findings_are_weighted_and_wait_for_enough_raters(db):
    judged = [
        {"input": "", "outputs": ["cheap", "full"], "passed": weight > 1, "weight": weight}
        for weight in (1, 1, 8)
    ]
    with Store(db, create=True) as store:
        store.set(pairs.PAIRS, sample := pairs.draw(judged, 3))
        store.set("raters", 2)
        queue = pairs.queue_of(store)
        for rater in ("ana", "bo"):
            assert not pairs.findings(queue)
            for item, pair in enumerate(sample["pairs"]):
                queue.vote(rater, item, pairs.WORSE.index(pair["cheap"]))
        assert "the judge passed 1 of 3: 80%" in pairs.findings(queue)[1]


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ({}, [], "Start `confgen serve` with --keep-text"),
        ({"require": "same", "keep_text": True}, [], "has no judge for people to check"),
        ({"keep_text": True, "count": 1}, [], "the two replies are the same"),
        ({"keep_text": True}, ["--gamma", 0.9], "for no rule or target"),
    ],
)
def test_what_cannot_be_checked_is_refused(cli, tmp_path, options, flags, message):
    with serving(tmp_path / "task.live.db", **options):
        pass
    assert message in said(cli("label", "task.live.db", *flags, status=2))
    assert not list(tmp_path.glob("*pairs*"))


def test_the_export_has_the_verdicts_and_no_policy(cli, live, tmp_path):
    cli("export", live, "-o", "pairs.csv")
    table = pl.read_csv(tmp_path / "pairs.csv")
    assert {"id", "step", "stage", "input", "output", "score", "weight"} < set(table.columns)
    assert table.filter(step=0)["admissible"].to_list() == [1, 0, 1, 1, 0]
    assert table.filter(step=1).select("stage", "admissible").unique().rows() == [("large", 1)]
    assert "learns as it goes" in said(cli("export", live, "--policy", "-o", "p.json", status=2))


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 375], ids=["laptop", "phone"])
def test_the_page_is_blind_while_the_gateway_runs(browser, server, live, tmp_path, width):
    expect = pytest.importorskip("playwright.sync_api").expect
    with serving(live, count=0, keep_text=True), browser.new_context() as context:
        process, address = server("label", live.name)
        (page := context.new_page()).set_viewport_size({"width": width, "height": 720})
        page.goto(address)
        page.get_by_label("Your name").fill("ana")
        key, replies = "Enter", []
        for _ in range(4):
            with page.expect_response("**/act") as response:
                page.keyboard.press(key)
            expect(page.locator("#count")).to_contain_text(f"{len(replies)} labelled")
            expect(page.locator("#a")).to_be_enabled()
            replies.append(response.value.json())
            shown = [page.locator(f".reply_{side} .text").inner_text() for side in "ab"]
            assert shown.count("Right") == 1
            assert not page.locator("#panels img").count()
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            key = honest(*shown)[0]
        for hint in ("small", "large", "cheap", "passed", "weight"):
            assert hint not in json.dumps(replies)
        page.keyboard.press(key)
        expect(page.locator("#end")).to_contain_text("the judge passed 1 of 2")
        page.locator("#browse").click()
        expect(page.locator("#entries [data-label=Neither]")).to_have_count(2)
    process.send_signal(signal.SIGINT)
    assert process.stdout.read().count("the judge passed 1 of 2") == 1
