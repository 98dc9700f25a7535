"""Collecting: nothing is lost or paid for twice, and faults do not bias the data."""

import asyncio
import json
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from dataclasses import astuple
from itertools import pairwise

import numpy as np
import pytest
from cases import contents, fake_task, numbers, write_task
from conftest import ROOT
from fake_endpoint import Fake

import confgen
from confgen.formats.store_file import locked
from confgen.run.estimates import estimate


@pytest.mark.slow
def test_faults_and_kills_leave_exactly_a_clean_runs_store(fake, tmp_path, cli):
    confgen.collect(fake_task(fake), numbers(100), tmp_path / "clean.db")
    arguments = ["collect", "qa.toml", "questions.csv", "-o", "run.db"]
    with Fake(latency=0.01, failing=0.2).running() as faulty:
        write_task(tmp_path, faulty.url, "retries = 1\ntimeout = 0.5\nconcurrency = 4")
        command = [sys.executable, "-m", "confgen", *arguments]
        stops = [
            (100, signal.SIGKILL),
            (170, signal.SIGINT),
            (240, signal.SIGKILL),
            (400, signal.SIGKILL),
        ]
        for progress, stop in stops:
            with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
                while len(faulty.answered) < progress and run.poll() is None:
                    time.sleep(0.002)
                run.send_signal(stop)
                assert "Traceback" not in run.stderr.read()
            assert run.returncode in (-signal.SIGKILL, 130)
        assert "unfinished" in cli("calibrate", "run.db", "--gamma", 0.8, status=2).stderr
        assert any(subprocess.run(command, cwd=tmp_path).returncode == 0 for _ in range(12))
    assert contents(tmp_path / "run.db") == contents(tmp_path / "clean.db")
    assert len(faulty.answered) <= 500 + 4 * len(stops)


def test_more_questions_budget_scorers_and_judges_reuse_the_generations(fake, db):
    def calls(questions, **sections):
        task, before = fake_task(fake, **sections), len(fake.requests)
        least, most, *_ = astuple(estimate(task, questions, db))
        assert len(fake.requests) == before
        made = confgen.collect(task, questions, db).calls
        assert least <= made == len(fake.requests) - before <= most
        return made

    assert calls(numbers(10)) == 50
    assert calls(numbers(10)) == 0
    assert calls(numbers(12)[::-1]) == 10
    assert calls(numbers(12), budget=7) == 24
    assert calls(numbers(12), budget=7, scorer="agreement", judge="f1") == 0
    assert confgen.read(db).scores.max() > 1
    data = confgen.read(db)
    distinct = {
        (name, text)
        for name, text in zip(np.repeat(data.ids, 7), data.columns.values("output"), strict=True)
        if text
    }
    assert calls(numbers(12), budget=7, scorer="self-assessment") == len(distinct)
    assert calls(numbers(12), budget=3) == 0
    assert confgen.read(db).budget == 3
    assert max(Counter(fake.answered).values()) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": {"name": "other"}}, "another generator.model.name"),
        ({"prompt": "Please: {input}"}, "another generator.prompt.user"),
        ({"sampling": {"seed": 1, "temperature": 0.5}}, "another generator.sampling.temperature"),
    ],
)
def test_a_changed_generator_is_refused(fake, db, change, message):
    confgen.collect(fake_task(fake), numbers(2), db)
    before = contents(db)
    with pytest.raises(confgen.Error, match=message):
        confgen.collect(fake_task(fake, **change), numbers(3), db)
    with pytest.raises(confgen.Error, match=r"'q0' is in .* with another input"):
        confgen.collect(fake_task(fake), [numbers(1)[0] | {"input": "Say 9"}], db)
    assert contents(db) == before


def test_only_what_was_set_is_sent_and_seeds_are_far_apart(fake, db, tmp_path):
    confgen.collect(fake_task(fake, sampling={}, scorer="agreement"), numbers(1), tmp_path / "a.db")
    assert {key for body in fake.requests for key in body} == {"model", "messages"}
    fake.requests.clear()
    confgen.collect(fake_task(fake, {"batch": 2}), numbers(40), db)
    assert Counter(body.get("n") for body in fake.requests) == {2: 80, None: 40}
    assert min(b - a for a, b in pairwise(sorted(body["seed"] for body in fake.requests))) > 100


@pytest.mark.parametrize(
    ("ignored", "message"), [("n", "ignores `n`. Set batch = 1"), ("logprobs", "'agreement'")]
)
def test_a_dropped_parameter_is_caught_on_the_first_call(fake, db, ignored, message):
    fake.ignores = (ignored,)
    with pytest.raises(confgen.CallFailed, match=message):
        confgen.collect(fake_task(fake, {"batch": 3}), numbers(50), db)
    assert len(fake.requests) == 1
    assert not confgen.collect(fake_task(fake, scorer="agreement"), numbers(50), db).pending


@pytest.mark.slow
def test_a_dead_endpoint_ends_the_run_and_the_key_stays_secret(fake, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    write_task(tmp_path, fake.url, "retries = 0")
    arguments = ["collect", "qa.toml", "questions.csv", "-o", "run.db"]
    for fault, most in (("401", 1), ("500", 30)):
        fake.failing, fake.faults, before = 1, (fault,), len(fake.requests)
        assert f"fault {fault} for Bearer [key]" in cli(*arguments, status=1).stderr
        assert len(fake.requests) - before <= most
    fake.failing = 0
    cli(*arguments)
    cli("calibrate", "run.db", "--gamma", 0.8, "-o", "policy.json")
    cli("evaluate", "run.db", "--splits", 5, "--report", "report.html")
    assert fake.keys == {"Bearer sk-very-secret"}
    assert not any(b"very-secret" in path.read_bytes() for path in tmp_path.iterdir())


@pytest.mark.slow
def test_max_calls_and_dry_run(fake, tmp_path, cli):
    write_task(tmp_path, fake.url)
    arguments = ["collect", "qa.toml", "questions.csv", "-o", "run.db", "--json"]
    assert json.loads(cli(*arguments, "--dry-run").stdout)["most_calls"] == 500
    assert not (tmp_path / "run.db").exists()
    assert (
        json.loads(cli(*arguments, "--max-calls", 123).stdout)["calls"] == len(fake.requests) == 123
    )
    assert json.loads(cli(*arguments, "--dry-run").stdout)["least_calls"] == 377
    assert json.loads(cli(*arguments).stdout)["tokens"] == 377 * 8
    cli("export", "run.db", "-o", "run.csv")
    from_store, from_table = (confgen.read(tmp_path / name) for name in ("run.db", "run.csv"))
    assert (
        confgen.calibrate(from_store, 0.8).threshold == confgen.calibrate(from_table, 0.8).threshold
    )


def test_concurrency_and_rate_are_bounded(fake, db, tmp_path, monkeypatch):
    fake.latency = 0.02
    confgen.collect(fake_task(fake, {"concurrency": 3}), numbers(10), db)
    assert fake.most_in_flight == 3
    start = time.monotonic()
    confgen.collect(fake_task(fake, {"per_minute": 1200}), numbers(2), tmp_path / "slow.db")
    assert time.monotonic() - start >= 9 * 0.05


def test_a_question_that_always_fails_is_left_out_only_on_request(db):
    task = confgen.Task(lambda messages: str(1 // int(messages[0]["content"])), scorer="agreement")
    for questions in (["0", "1", "2"], ["1", "2"]):
        with pytest.raises(confgen.CallFailed, match="1 of 3 examples failed") as caught:
            confgen.collect(task, questions, db)
        assert caught.value.progress.pending == 1
    with pytest.raises(confgen.Error, match="unfinished"):
        confgen.read(db)
    assert confgen.collect(task, ["1", "2"], db, withdraw=True).calls == 0
    assert len(confgen.read(db)) == 2
    with pytest.raises(confgen.CallFailed, match="ZeroDivisionError"):
        confgen.collect(task, ["0"], db)


def test_one_run_at_a_time(fake, db):
    with locked(db), pytest.raises(confgen.Error, match="Another run"):
        confgen.collect(fake_task(fake), numbers(1), db)


def test_an_empty_answer_is_an_item_with_the_lowest_score_and_label_0(fake, db):
    confgen.collect(fake_task(fake, judge=None), numbers(30), db)
    data = confgen.read(db)
    empty = data.columns.values("output") == ""
    assert empty.any()
    assert set(data.scores[empty]) == {-1000}
    assert (data.labels[empty] == 0).all()
    assert np.isnan(data.labels[~empty]).all()


def test_a_model_judges_each_answer_once_and_only_as_far_as_needed(fake, db):
    confgen.collect(fake_task(fake), numbers(200), db)
    whole, before = confgen.read(db), len(fake.requests)
    confgen.collect(fake_task(fake, judge="model"), numbers(200), db)
    asked = [body["messages"][0]["content"] for body in fake.requests[before:]]
    needed = set()
    for k, (labels, texts) in enumerate(
        zip(whole.labels.reshape(-1, 5), whole.columns.values("output").reshape(-1, 5), strict=True)
    ):
        needed |= {
            (k, text) for text in texts[: labels.argmax() + 1 if labels.any() else 5] if text
        }
    assert len(asked) == len(set(asked)) == len(needed)
    policy = confgen.calibrate(confgen.read(db), 0.8)
    assert policy.threshold == confgen.calibrate(whole, 0.8).threshold
    assert "as judged by the model fake" in policy.promise


@pytest.mark.parametrize(
    "rule", [{"select": "prefix"}, {"select": "first", "exhausted": "abstain"}]
)
def test_given_gamma_the_judge_is_asked_still_less(fake, tmp_path, rule):
    made = {}
    for gamma in (None, 0.7):
        path = tmp_path / f"{gamma}.db"
        task = fake_task(fake, judge="model", rule=rule)
        first = confgen.collect(task, numbers(200), path, gamma=gamma, max_calls=1100)
        assert first.pending or first.unjudged
        calls = first.calls + confgen.collect(task, numbers(200), path, gamma=gamma).calls
        made[gamma] = calls - 1000, confgen.calibrate(confgen.read(path), 0.7)
    assert made[0.7][0] < made[None][0]
    assert made[0.7][1].threshold == made[None][1].threshold


def test_an_unreadable_verdict_is_a_missing_label(fake, db):
    judge = {"name": "model", "model": {"name": "fake", "base_url": fake.url}}
    confgen.collect(confgen.Task(lambda _: "odd", scorer="agreement", judge=judge), numbers(9), db)
    assert np.isnan(confgen.read(db).labels).all()


def test_functions_as_model_scorer_and_judge_inside_a_running_loop(db):
    async def model(messages):
        return messages[-1]["content"].upper()

    def length(example, outputs):
        assert "reference" not in example
        return len(outputs) + len(outputs[-1])

    def shouts(example, output):
        return output.endswith(example["reference"])

    async def notebook():
        task = confgen.Task(
            model, budget=2, prompt="{context}: {Question} {{x}}", scorer=length, judge=shouts
        )
        return confgen.collect(
            task, [{"question": "a {context}", "context": "b", "reference": "{X}"}], db
        )

    assert asyncio.run(notebook()).calls == 2
    data = confgen.read(db)
    assert data.columns.values("output")[0] == "B: A {CONTEXT} {X}"
    assert (data.scores.tolist(), data.labels.tolist()) == ([19, 20], [1, 1])


def test_a_scorer_that_looks_ahead_cannot_stop_generation(fake, db):
    confgen.collect(
        fake_task(fake, scorer={"name": "agreement", "looks_ahead": True}), numbers(60), db
    )
    data = confgen.read(db)
    texts = data.columns.values("output").reshape(-1, 5)
    assert data.scores[:5].tolist() == [(texts[0] == text).sum() * bool(text) for text in texts[0]]
    with pytest.raises(confgen.Error, match="look at later items"):
        confgen.calibrate(data, 0.5)
    assert confgen.calibrate(data, 0.5, select="cover").n == 60


@pytest.mark.parametrize(
    ("questions", "message"),
    [
        ([{"question": "Why?", "reference": "1"}], "needs a column 'input'.*'question'"),
        ([{"input": "Why?"}], "needs a column 'reference'"),
        ([*numbers(2), {"id": "x", "input": "Why?", "reference": " "}], "Input 3.*empty"),
        (numbers(1) * 2, "'q0' is empty or repeated"),
    ],
)
def test_bad_questions_cost_nothing(fake, db, questions, message):
    with pytest.raises(confgen.Error, match=message):
        confgen.collect(fake_task(fake), questions, db)
    assert not fake.requests
    assert not db.exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budget = 3", r"no \[model\]"),
        ("[model", "not valid TOML"),
        ('model.name = "m"\nsampling.temprature = 1', "Did you mean 'temperature'"),
        ('model.name = "m"\nscorer.name = "best"', "Choose one of: likelihood"),
        ('model = {name = "m", api_key_env = "sk-secret"}', "NAME of an environment variable"),
        ('model = {name = "m", base_url = "http://me:secret@127.0.0.1"}', "no password"),
        ('model.function = "nowhere:f"', "cannot import"),
    ],
)
def test_a_bad_task_file_is_named(tmp_path, text, message):
    (tmp_path / "qa.toml").write_text(text)
    with pytest.raises(confgen.Error, match=message) as caught:
        confgen.Task.load(tmp_path / "qa.toml")
    assert "secret" not in str(caught.value)


def test_other_files_are_not_taken_for_stores(fake, db):
    confgen.collect(fake_task(fake), numbers(1), db)
    with closing(sqlite3.connect(db)) as store:
        store.execute("PRAGMA user_version = 4")
    with pytest.raises(confgen.Error, match="version 4, which is newer"):
        confgen.read(db)
    db.write_text("precious")
    with pytest.raises(confgen.Error, match="as a run store"):
        confgen.collect(fake_task(fake), numbers(1), db)
    assert db.read_text() == "precious"


def test_a_stored_run_still_opens_and_resumes_without_a_call(fake, db):
    with closing(sqlite3.connect(db)) as store:
        store.executescript((ROOT / "tests" / "stored" / "run-1.sql").read_text("utf-8"))
    assert confgen.collect(fake_task(fake, budget=2), numbers(2), db).calls == 0
    data = confgen.read(db)
    assert (data.ids.tolist(), data.lengths.tolist()) == (["q0", "q1"], [2, 2])
    assert (data.labels[0], data.columns.values("labelled_by")[0]) == (0.25, "ana")
