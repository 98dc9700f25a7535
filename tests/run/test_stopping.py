"""A run stops once going on is useless. Each test counts the calls that the endpoint received."""

import asyncio
import json
import signal
import subprocess
import sys
import time

import pytest
from cases import contents, fake_task, numbers, policy_of, write_task
from fake_endpoint import Fake, completion

import confgen
from confgen.formats.store import Store
from confgen.tasks.agents import Retrying
from confgen.tasks.claims import Claims

COLLECT = ["collect", "qa.toml", "questions.csv", "-o", "run.db"]
RUN = ["run", "policy.json", "questions.csv", "-o", "log.db", "--task", "qa.toml"]


def interrupted(folder, arguments, ready, *signals):
    command = [sys.executable, "-m", "confgen", *arguments]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as run:
        while not ready() and run.poll() is None:
            time.sleep(0.005)
        for one in signals:
            run.send_signal(one)
            time.sleep(0.3)
        assert "Traceback" not in run.communicate(timeout=60)[1]
    return run.returncode


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("arguments", [COLLECT, RUN], ids=["collect", "run"])
def test_a_signal_ends_a_run_with_the_calls_in_flight_stored(fake, tmp_path, arguments, stop):
    policy_of(fake_task(fake), tmp_path / "first.db")
    write_task(tmp_path, fake.url, "concurrency = 4")
    fake.requests.clear()
    fake.latency = 0.3
    assert interrupted(tmp_path, arguments, lambda: len(fake.requests) > 8, stop) == 128 + stop
    assert len(fake.requests) <= 12 + 4
    (path,) = tmp_path.glob("[rl][uo][ng].db*")
    with Store(path) as store:
        assert store.db.execute("SELECT count(*) FROM calls").fetchone() == (len(fake.requests),)


@pytest.mark.slow
@pytest.mark.parametrize("signals", [1, 2])
def test_a_signal_does_not_wait_for_an_endpoint_that_hangs(fake, tmp_path, signals):
    write_task(tmp_path, fake.url)
    fake.latency = 600
    assert interrupted(tmp_path, COLLECT, lambda: fake.requests, *[signal.SIGINT] * signals) == 130
    assert len(fake.requests) == 1
    assert [path.name for path in tmp_path.glob("run*")] == ["run.db"]


def test_a_full_disk_ends_the_run_and_loses_only_what_was_in_flight(fake, tmp_path, cli):
    resource = pytest.importorskip("resource")
    write_task(tmp_path, fake.url, "concurrency = 4")

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    assert "Cannot write run.db" in cli(*COLLECT, status=1, preexec_fn=small_disk).stderr
    assert 5 < len(fake.requests) < 200
    cli(*COLLECT)
    assert len(fake.requests) <= 500 + 4


@pytest.mark.parametrize(("fault", "most"), [("500", 3 * 5), ("400", 3 * 5), ("401", 5)])
def test_a_judge_that_cannot_work(fake, db, fault, most):
    with Fake(failing=1, faults=(fault,)).running() as broken:
        judge = {"name": "model", "model": {"name": "j", "base_url": broken.url, "retries": 0}}
        with pytest.raises(confgen.CallFailed, match=f"fault {fault}"):
            confgen.collect(fake_task(fake, judge=judge), numbers(400), db)
    assert len(fake.requests) <= most


def test_a_judge_that_breaks_later(fake, db):
    def judge(example, output):
        return 1 / (int(example["reference"]) < 20)

    with pytest.raises(confgen.CallFailed, match="ZeroDivisionError"):
        confgen.collect(fake_task(fake, judge=judge), numbers(400), db)
    assert len(fake.requests) <= 5 * (20 + 10 + 8)


@pytest.mark.parametrize("after", [0, 60])
@pytest.mark.parametrize(
    "spent",
    [
        (429, {"error": {"message": "No more.", "code": "insufficient_quota"}}),
        (402, {"error": {"message": "No more."}}),
        {"error": {"message": "No more.", "code": 402}},
    ],
)
def test_a_spent_quota_is_not_tried_again(fake, db, after, spent):
    fake.script = lambda _: len(fake.requests) > after and spent
    with pytest.raises(confgen.CallFailed, match="No more"):
        confgen.collect(fake_task(fake, {"retries": 4}), numbers(100), db)
    assert len(fake.requests) <= after + (8 if after else 1)


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        (completion(None, "length"), "Raise the token limit"),
        (completion("<think>Hm", "length", [("<think>Hm", -1)]), "Raise the token limit"),
        (completion(None, "content_filter"), "refuses these prompts"),
        (completion("7", tokens=[("7", float("nan"))]), "not a number"),
    ],
)
def test_replies_that_are_of_no_use_are_never_a_success(fake, db, reply, advice):
    fake.script = lambda _: reply
    for _ in range(2):
        with pytest.raises(confgen.CallFailed, match=advice):
            confgen.collect(fake_task(fake), numbers(100), db)
    assert len(fake.requests) <= 5 * (5 + 8)


def test_so_it_is_for_other_kinds_of_task_and_for_a_file_that_is_run(fake, tmp_path):
    runner = confgen.Runner(policy_of(fake_task(fake), tmp_path / "run.db"))
    fake.script, questions = lambda _: completion("", "length"), numbers(200)
    for start in (
        lambda: runner.run_all(questions, tmp_path / "log.db"),
        lambda: confgen.collect(
            Claims({"name": "fake", "base_url": fake.url}), questions, tmp_path / "claims.db"
        ),
        lambda: confgen.collect(Retrying(lambda _: 1 / 0, min), questions, tmp_path / "agent.db"),
    ):
        fake.requests.clear()
        with pytest.raises(confgen.CallFailed, match="None of the first"):
            start()
        assert len(fake.requests) <= 6 * (20 + 8)


@pytest.mark.parametrize(
    ("sections", "options", "section"),
    [
        ({"judge": "model"}, {}, "judge"),
        ({"judge": "model"}, {"gamma": 0.7}, "judge"),
        ({"scorer": "self-assessment"}, {}, "scorer"),
        ({"scorer": "stated-confidence"}, {}, "scorer"),
    ],
)
def test_follow_ups_that_are_of_no_use(fake, db, sections, options, section):
    def is_ours(body):
        return not body["messages"][-1]["content"].startswith("Say")

    fake.script = lambda body: is_ours(body) and completion(None, "length")
    with pytest.raises(confgen.CallFailed, match=rf"limit under \[{section}.sampling\]"):
        confgen.collect(fake_task(fake, **sections), numbers(200), db, **options)
    assert sum(map(is_ours, fake.requests)) <= 20 + 8 * 5


def test_inputs_that_are_too_long_do_not_hold_up_the_others(fake, db):
    error = 400, {"error": {"message": "Too long", "code": "context_length_exceeded"}}
    fake.script = lambda body: len(body["messages"][0]["content"]) == len("Say 10") and error
    with pytest.raises(confgen.CallFailed, match="90 of 120 examples failed"):
        confgen.collect(fake_task(fake), numbers(120), db)


def test_nor_do_examples_that_failed_before(fake, db):
    fake.script = lambda body: body["messages"][0]["content"][-1] == "0" and (400, {})
    for count in (150, 160):
        with pytest.raises(confgen.CallFailed) as caught:
            confgen.collect(fake_task(fake, budget=1), numbers(count), db)
        assert caught.value.progress.pending == count / 10


def test_a_timeout_bounds_a_reply_that_drips(fake, db):
    fake.failing, fake.faults = 1, ("drip",)
    with pytest.raises(confgen.CallFailed, match="timed out"):
        confgen.collect(fake_task(fake, {"timeout": 0.2, "retries": 1}), numbers(1), db)
    assert len(fake.requests) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budget = 1000000", "budget.*1000"),
        ("sampling.extra.a = " + "[" * 5000 + "]" * 5000, "not valid TOML"),
        ("sampling.extra.a = " + "[" * 200 + "]" * 200, "nested more than 50"),
        ("sampling.extra" + ".a" * 900 + " = 1", "nested more than 50"),
        ("model.concurrency = 1000000000", "concurrency"),
    ],
    ids=range(5),
)
def test_a_task_past_a_limit_is_refused(tmp_path, text, message):
    (tmp_path / "qa.toml").write_text(f'model.name = "m"\n{text}')
    with pytest.raises(confgen.Error, match=message):
        confgen.Task.load(tmp_path / "qa.toml")


def test_other_limits():
    with pytest.raises(confgen.Error, match="from 1 to 1,000"):
        Retrying(str, min, budget=10**6)
    with pytest.raises(confgen.Error, match="at most 100,000"):
        confgen.evaluate(confgen.Samples([[1]] * 9, [[1]] * 9), splits=10**9)
    with pytest.raises(confgen.Error, match=r"(?s)^.{0,1200}not a number\.$"):
        confgen.read([{"id": 1, "score": "x" * 5_000_000}])
    nested = json.loads("[" * 300 + "]" * 300)
    data = confgen.read([{"id": 1, "score": 0, "notes": nested}])
    assert data.columns.values("notes")[0] == [[["[" * 297 + "]" * 297]]]


def test_a_function_is_called_once_for_each_call_whatever_it_raises(db):
    called = []

    def model(messages):
        called.append(messages)
        raise RuntimeError("Event loop is closed")

    with pytest.raises(confgen.CallFailed, match="Event loop is closed"):
        confgen.collect(confgen.Task(model, scorer="agreement"), numbers(5), db, max_calls=1)
    assert len(called) == 1


def test_cancelling_stops_the_calls_and_stores_those_in_flight(fake, db):
    async def impatient():
        task = fake_task(fake, {"concurrency": 4})
        collecting = asyncio.ensure_future(confgen.acollect(task, numbers(100), db))
        while len(fake.requests) < 7:
            await asyncio.sleep(0.005)
        collecting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await collecting

    fake.latency = 0.2
    asyncio.run(impatient())
    assert len(contents(db)[1]) == len(fake.requests) <= 13


def test_a_function_that_exits_or_blocks_on_confgen_leaves_the_loop_alive(db):
    async def nested(messages):
        return confgen.collect(confgen.Task(str), ["Q"], db.with_name("inner.db"))

    async def leaving(messages):
        sys.exit("gone")

    for model, message in ((nested, "must await"), (leaving, "gone"), (sys.exit, "SystemExit")):
        with pytest.raises(confgen.CallFailed, match=message):
            confgen.collect(confgen.Task(model, scorer="agreement"), ["Q"], db)
    assert not confgen.collect(confgen.Task(str, scorer="agreement"), ["Q"], db).pending
