"""`SelfCalibrating` as users call it: checks, faults, restarts, figures and exports."""

import asyncio
import random
import sqlite3
import time
from contextlib import closing, suppress

import numpy as np
import pytest

import confgen
from confgen.core.guarantees import guarantee_of
from confgen.formats.live_store import FullRun, LiveStore
from confgen.online import examples
from confgen.online.learner import Learner
from confgen.online.sample import PlainSample

LEARNERS = []


def status(model):
    (process,) = model.status()["processes"]
    return process


@pytest.fixture(autouse=True)
def learners(monkeypatch):
    """Note each learner that is made, and seed its coins."""
    made = Learner.__init__

    def noted(learner, *arguments, **options):
        made(learner, *arguments, **options)
        learner.rng = random.Random(len(LEARNERS))
        LEARNERS.append(learner)

    LEARNERS.clear()
    monkeypatch.setattr(Learner, "__init__", noted)


def credit():
    return LEARNERS[-1].credit


def next_coins(coin):
    route = LEARNERS[-1].route
    LEARNERS[-1].route = lambda *given: route(*given)._replace(coin=coin(), floor=0.02)


def warmed(task, db, count=400, gamma=0.8, **options):
    model = confgen.SelfCalibrating(task, gamma, db, **options)
    for _ in range(count):
        model("Q")
    assert status(model)["promise"]
    return model


def cascade(large, small=lambda _: confgen.Reply("a", -1)):
    return confgen.Task(
        stage=[{"model": small}, {"model": {"function": large, "name": "large", "concurrency": 9}}]
    )


def by_question(messages):
    if (asked := messages[0]["content"]) == "down":
        raise confgen.CallFailed("down")
    return "a" if asked == "Q" else asked.split()[0]


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["vote", "first", "cascade", "three stages"])
def test_the_printed_promise_and_estimate_hold_when_traffic_turns_hard(rule, tmp_path):
    def answers(question):
        luck = random.Random(question)
        odd = 0.9 if int(question.split()[1]) >= 300 else 0.02
        return [str(luck.randrange(3) * (luck.random() < odd)) for _ in range(5)]

    async def model(messages):
        question = messages[0]["content"]
        drawn[question] = drawn.get(question, 0) + 1
        return answers(question)[drawn[question] - 1]

    def stage(place):
        async def reply(messages):
            return confgen.Reply(answers(messages[0]["content"])[place], -1)

        return {"model": {"function": reply, "name": str(place)}, "price": 10.0**place}

    task, full = {
        "vote": (confgen.Task(model, budget=5), lambda own: max(own, key=own.count)),
        "first": (
            confgen.Task(
                model, budget=5, scorer=lambda _, so_far: int(so_far[-1]), rule={"select": "first"}
            ),
            max,
        ),
        "cascade": (confgen.Task(stage=[stage(0), stage(2)]), lambda own: own[2]),
        "three stages": (confgen.Task(stage=[*map(stage, range(3))]), lambda own: own[2]),
    }[rule]

    async def run(seed):
        async with confgen.SelfCalibrating(task, 0.85, tmp_path / f"{seed}.db") as own:
            questions = [f"{seed} {number}" for number in range(900)]
            got = [await own.acall(question) for question in questions]
        same = [one.outputs[0] == full(answers(q)) for one, q in zip(got, questions, strict=True)]
        assert all(is_same for one, is_same in zip(got, same, strict=True) if one.in_full)
        assert sum(not one.in_full for one in got) > 100
        assert "on average at least 85% of the requests get" in status(own)["promise"]
        return np.mean(same), status(own)["agreement"]

    drawn = {}
    true, shown = np.array([asyncio.run(run(seed)) for seed in range(6)]).T
    assert min(shown) >= 0.85
    assert true.mean() > 0.85 - 0.05
    assert abs(true.mean() - shown.mean()) < 0.08


def test_a_cheap_stage_that_always_misses_answers_its_share_and_no_more(db):
    with confgen.SelfCalibrating(cascade(lambda _: "b"), 0.8, db) as model:
        misses = np.cumsum([model("Q").outputs == ("a",) for _ in range(1000)])
    assert (misses <= 0.2 * np.arange(1, 1001)).all()
    assert misses[-1] > 180
    assert status(model)["agreement"] == pytest.approx(1 - misses[-1] / 1000)


def test_a_missed_check_pays_and_its_client_gets_the_full_answer(db):
    with warmed(cascade(by_question), db) as model:
        before = credit().balance
        next_coins(lambda: 0)
        answer, figures = model("b"), status(model)
        assert (answer.outputs, answer.in_full, answer.calls) == (("b",), True, 2)
        debit = before + 0.2 - credit().balance
        assert debit > 5
        assert figures["agreement"] == pytest.approx(1 - debit / 401)
        assert figures["interval"][0] < figures["agreement"] < figures["interval"][1]
        assert figures["tested"] == figures["same"] + 1


def test_two_replies_with_no_answer_are_not_the_same(db):
    drawn = []

    def model(messages):
        drawn.append(1)
        return "4" if messages[0]["content"] == "Q" else "x" * len(drawn)

    best_of = {"scorer": lambda _, so_far: len(so_far[-1]), "rule": {"select": "first"}}
    with warmed(confgen.Task(model, budget=2, answer="number", **best_of), db) as own:
        next_coins(lambda: 0)
        own("unreadable")
        assert status(own)["tested"] == status(own)["same"] + 1


def test_in_an_outage_clients_get_early_answers_and_nothing_is_lost(db):
    with warmed(cascade(by_question), db) as model:
        before, balance = status(model), credit().balance
        next_coins(lambda: 0)
        assert {model("down").outputs for _ in range(3)} == {("a",)}
        after = status(model)
        assert credit().balance < balance  # An outage saves up no misses.
        assert (after["agreement"], after["events"], after["unanswered"]) == (1, 0, 0)
        assert (after["examples"], after["state"]) == (before["examples"], "failing")


@pytest.mark.parametrize("coin", [0, 0.021])
def test_a_check_goes_on_when_its_client_leaves(db, coin):
    async def large(messages):
        if messages[0]["content"] == "b":
            asked.set()
            await gone.wait()
        return by_question(messages)

    async def main():
        async with confgen.SelfCalibrating(cascade(large), 0.8, db) as model:
            while status(model)["state"] == "learning":
                await model.acall("Q")
            next_coins(lambda: coin)
            request = asyncio.ensure_future(model.acall("b"))
            await asked.wait()
            request.cancel()
            with suppress(asyncio.CancelledError):
                await request
            assert credit().held > 0
            gone.set()
        return status(model)

    asked, gone = asyncio.Event(), asyncio.Event()
    figures = asyncio.run(main())
    assert (figures["tested"] - figures["same"], figures["unanswered"]) == (1, 0)
    assert figures["reached"]["large"] == figures["in_full"]


def test_a_hung_check_freezes_nothing_and_is_a_miss_at_the_end(db, monkeypatch):
    async def large(messages):
        if messages[0]["content"] == "hangs":
            asked.set()
            await asyncio.Event().wait()
        return "a"

    async def main():
        async with confgen.SelfCalibrating(cascade(large), 0.8, db) as model:
            while status(model)["state"] == "learning":
                await model.acall("Q")
            next_coins(lambda: 0)
            request, before = asyncio.ensure_future(model.acall("hangs")), status(model)["examples"]
            await asked.wait()
            for _ in range(30):
                await model.acall("Q")
            assert status(model)["examples"] == before + 30
        request.cancel()
        return status(model)

    monkeypatch.setattr("confgen.loop.GRACE", 0.1)
    asked = asyncio.Event()
    assert asyncio.run(main())["agreement"] < 1


@pytest.mark.parametrize(
    ("answer", "shown"),
    [
        ("billing", "billing"),
        ("my address", None),
        ("DE8937", None),
        ("a@b", None),
        ("ab" * 30, None),
    ],
)
def test_only_an_answer_that_is_like_a_label_is_named(db, answer, shown):
    with confgen.SelfCalibrating(confgen.Task(lambda _: answer, budget=3), 0.9, db) as model:
        for turn in range(9):
            model(f"Turn {turn}")
    assert [own["answer"] for own in status(model)["answers"]] == [shown]


def test_a_rare_answer_that_is_always_missed_is_shown_and_never_stored(db):
    with warmed(cascade(by_question), db, 2000) as model:
        next_coins(lambda: 0)
        model("secret")
        for k in range(5):
            model(f"refund {k}")
        shown = status(model)["answers"]
    assert shown[0]["answer"] == "refund"
    assert shown[0]["interval"][1] < 0.8 < status(model)["agreement"]
    assert "secret" not in str(shown)
    assert b"refund" not in db.read_bytes()


def test_the_credit_outlasts_an_orderly_end_but_not_a_crash(db, tmp_path):
    task, killed = cascade(by_question), tmp_path / "killed.db"
    with warmed(task, db) as model:
        balance = credit().balance
    with confgen.SelfCalibrating(task, 0.8, db) as model:
        assert (credit().balance, status(model)["events"]) == (balance, 0)
        with closing(sqlite3.connect(db)) as store, closing(sqlite3.connect(killed)) as copy:
            store.backup(copy)
    with confgen.SelfCalibrating(task, 0.8, killed) as model:
        assert credit().balance == 0
        assert "allowance of 200" in status(model)["promise"]
        assert "killed" in status(model)["latest_events"][0]["reason"]
        assert not all(model("Q").in_full for _ in range(60))
    with confgen.SelfCalibrating(task, 0.9, killed, confidence=0.95) as model:
        assert credit().balance < 0
        assert (status(model)["agreement"], status(model)["state"]) == (None, "learning")
        assert "more requests" in status(model)["why"]


def test_the_store_stays_flat(db, monkeypatch):
    monkeypatch.setattr(examples, "_MOST", 60)
    monkeypatch.setattr("confgen.online.sample._STEPS_KEPT", 1)
    with confgen.SelfCalibrating(cascade(lambda _: "b"), 0.8, db, share=0.3) as model:
        for _ in range(900):
            model("Q")
    with closing(sqlite3.connect(db)) as store:
        assert 60 <= store.execute("SELECT count(*) FROM full_runs").fetchone()[0] < 180


def test_a_new_model_is_one_event_and_old_runs_calibrate_no_policy(db):
    names = ["one"]

    def reply(_):
        return confgen.Reply("a", model=random.choice(names))

    with warmed(confgen.Task({"function": reply, "name": "m"}, budget=3), db) as model:
        assert model.policy
        names[0], coins = "two", [0] * 49
        next_coins(lambda: coins.pop() if coins else 0.021 + 0.979 * random.random())
        assert all(model("Q").in_full for _ in range(49))
        names.append("one")
        assert sum(model("Q").in_full for _ in range(200)) < 40
    (event,) = status(model)["latest_events"]
    assert "was 'one', and is now 'two'" in event["reason"]
    assert model.policy is None
    with LiveStore(db, reading=True) as store:
        assert len([run for _, run, _ in store.runs(status(model)["id"]) if run.is_sampled]) == 48


def test_a_rise_in_cost_is_an_event(db):
    def model(messages):
        return "a" if messages[0]["content"] == "Q" else str(luck.randrange(2))

    luck = random.Random(0)
    with warmed(confgen.Task(model, budget=9), db, 2000, 0.9) as own:
        assert not status(own)["events"]
        next_coins(lambda: 0)
        for _ in range(1000):
            own("hard")
    assert "may have got harder" in status(own)["latest_events"][0]["reason"]


def test_a_vote_whose_answers_never_repeat_is_sent_once_until_they_do(db):
    luck, same = random.Random(0), []
    task = confgen.Task(lambda _: str(same or luck.random()), budget=5)
    with confgen.SelfCalibrating(task, 0.8, db) as model:
        calls = [model("Q").calls for _ in range(400)]
        assert (calls[:11], sum(calls[10:])) == ([5] * 10 + [1], 390 + 4 * 4)
        assert "nothing to vote on" in status(model)["why"]
        same.append("a")
        for _ in range(400):
            model("Q")
        assert status(model)["state"] == "saving"


def test_the_sample_counts_runs_in_flight_as_failed():
    sample, run = PlainSample(guarantee_of(0.9)), FullRun([0], [0], [0])
    for number in range(60):
        sample.add(number, None if number in (3, 55) else run)
    assert sample.due() == [run] * 3 + [FullRun()] + [run] * 45
    assert not sample.due()
    sample.add(3, run)
    assert sample.due() == [run] * 49


def test_only_the_plain_sample_is_exported(db, cli):
    def small(messages):
        return confgen.Reply("a", -1 if messages[0]["content"] == "Q" else -9)

    with warmed(cascade(by_question, small), db, 100, 0.95) as model:
        next_coins(lambda: 0.021)
        before = status(model)["examples"]
        for _ in range(200):
            model("b")
        # The checks that find the misses are examples, but are no plain sample.
        assert status(model)["examples"] > before + 5
    cli("export", db, "-o", "runs.csv")
    runs = confgen.read(db.with_name("runs.csv"))
    assert 49 <= len(runs) <= before
    assert (runs.answers == 0).all()


def test_requests_beyond_the_limit_share_a_process_that_saves(fake, db):
    stages = [{"model": {"name": name, "base_url": fake.url}} for name in ("small", "large")]
    task = confgen.Task(stage=stages, prompt={"passthrough": True})
    with confgen.SelfCalibrating(task, 0.5, db, max_processes=1) as model:
        answers = [model("Say 7", model=f"model {k}") for k in range(150)]
    assert not all(answer.in_full for answer in answers)
    assert [one["id"] == "other" for one in model.status()["processes"]] == [True, False]
    assert {f"model {k}" for k in range(49)} <= {request["model"] for request in fake.requests}


def test_only_the_latest_processes_hold_a_place(db, monkeypatch):
    def answer(messages):
        if messages[0]["content"] == "bad":
            raise confgen.CallFailed("rejected")
        return "a"

    task, now = confgen.Task(answer, budget=2, prompt={"passthrough": True}), time.time
    with confgen.SelfCalibrating(task, 0.9, db, max_processes=2) as model:
        with pytest.raises(confgen.CallFailed):
            model("bad", reasoning_effort="bad")
        for effort in ("one", "two", "low", "two"):
            model("Q", reasoning_effort=effort)
        assert [one["requests"] for one in model.status()["processes"]] == [2, 1, 1]
        monkeypatch.setattr(time, "time", lambda: now() + 3601)
        model("Q", reasoning_effort="low")
    with confgen.SelfCalibrating(task, 0.9, db) as model:
        assert [one["name"][-3:] for one in model.status()["processes"]] == ["two", "sts", "low"]


THREE = {"stage": [{"model": pytest.fail}] * 3}


@pytest.mark.parametrize(
    ("sections", "options", "message"),
    [
        ({"rule": {"require": "any"}}, {}, "Only the requirements `same` and `as-good`"),
        ({"rule": {"select": "prefix"}}, {}, "returns one item"),
        ({"budget": 1}, {}, "nothing to save"),
        ({"model": None, **THREE}, {}, "each needs a `price`"),
        ({}, {"gamma": 98}, "write 0.98"),
        ({}, {"share": 0}, "above 0"),
        ({"budget": 4}, {}, "another budget"),
        ({"rule": {"select": "first"}, "scorer": "agreement"}, {}, "another rule"),
    ],
)
def test_bad_input_is_named(sections, options, message, db):
    confgen.SelfCalibrating(confgen.Task(pytest.fail), 0.9, db).close()
    task = confgen.Task(**{"model": pytest.fail} | sections)
    with pytest.raises(confgen.Error, match=message):
        confgen.SelfCalibrating(task, store=db, **{"gamma": 0.9} | options)


def test_a_live_store_and_a_run_store_are_not_mistaken_for_each_other(tmp_path):
    task = confgen.Task(lambda _: "a", budget=2, scorer="agreement")
    confgen.collect(task, ["Q"], tmp_path / "run.db")
    with pytest.raises(confgen.Error, match="holds another run"):
        confgen.SelfCalibrating(task, 0.9, tmp_path / "run.db")
    first = confgen.SelfCalibrating(task, 0.9, tmp_path / "live.db")
    with first, pytest.raises(confgen.Error, match="Another run is working"):
        confgen.SelfCalibrating(task, 0.9, tmp_path / "live.db")
    for use in (confgen.read, lambda path: confgen.collect(task, ["Q"], path)):
        with pytest.raises(confgen.Error, match="calibrates itself"):
            use(tmp_path / "live.db")


@pytest.mark.parametrize("rule", [{"select": "vote"}, {"select": "first"}])
def test_what_is_exported_from_passed_through_requests_works_elsewhere(rule, fake, cli, db):
    model, turns = {"name": "fake", "base_url": fake.url}, [{"role": "system", "content": "Be so."}]
    task = confgen.Task(model, budget=6, prompt={"passthrough": True}, rule=rule)
    with confgen.SelfCalibrating(task, 0.8, db, keep_text=True) as own:
        for k in range(50):
            own([*turns, {"role": "user", "content": f"Say {k}"}], temperature=0.5, model="other")
    cli("export", db, "--policy", "-o", "p.json")
    with closing(confgen.Runner(confgen.load(db.with_name("p.json")))) as runner:
        runner.run({"messages": turns})
    assert fake.requests[-1].items() >= {"model": "other", "messages": turns}.items()
    cli("export", db, "-o", "runs.csv")
    runs = confgen.read(db.with_name("runs.csv"))
    assert "Be so." in runs.cell("input", 0)
    again = confgen.calibrate(runs.take(slice(49)), 0.8, **rule, require="same")
    assert (again.budget, again.threshold) == (6, own.policy.threshold)


def test_an_exported_vote_runs_with_the_task_that_made_it(db):
    task = confgen.Task(lambda _: "a", budget=3)
    with confgen.SelfCalibrating(task, 0.9, db) as model:
        for _ in range(49):
            model("Q")
        with pytest.raises(confgen.Error, match="a text, a dict"):
            model(None)
    assert confgen.Runner(model.policy, task).run("Q").calls == 1
    with pytest.raises(confgen.Error, match="is closed"):
        model("Q")


def test_a_full_run_that_fails_part_way_counts_at_its_worst(db):
    def model(messages):
        if messages[0]["content"] == "bad" and (made.append(1) or len(made) > 1):
            raise RuntimeError("down")
        return "a"

    made = []
    with confgen.SelfCalibrating(confgen.Task(model, budget=5), 0.98, db, share=0.9999) as own:
        with pytest.raises(RuntimeError):
            own("bad")
        for _ in range(49):
            own("Q")
    assert own.policy is None
    assert "Too many full runs failed" in status(own)["note"]


@pytest.mark.parametrize("fault", [confgen.CallFailed, ConnectionError])
def test_the_last_stage_answers_alone_if_an_earlier_one_fails(db, fault):
    def small(messages):
        if messages[0]["content"] == "long":
            raise fault("too long")
        return confgen.Reply("small", -1)

    task = confgen.Task(stage=[{"model": small}, {"model": lambda _: "large"}])
    with confgen.SelfCalibrating(task, 0.9, db) as model:
        answer = model("long")
    assert (answer.outputs, answer.in_full) == (("large",), True)
    figures = status(model)
    assert (figures["examples"], figures["unanswered"], figures["reached"]["small"]) == (1, 0, 0)


@pytest.mark.parametrize("price", [{"input": 2, "output": 8}, None])
def test_a_vote_on_a_long_prompt_costs_no_more_than_one_request(fake, db, price):
    def reply(body):
        n = body.get("n", 1)
        bill.append(2 * 1000 + 8 * 2 * n)
        said = [{"message": {"content": luck.choice("aaaaaaaaab")}} for _ in range(n)]
        usage = {"prompt_tokens": 1000, "completion_tokens": 2 * n}
        return 200, {"choices": said, "usage": usage}

    async def main():
        async with confgen.SelfCalibrating(confgen.Task(model, budget=20), 0.9, db) as own:
            for _ in range(6):
                await asyncio.gather(*(own.acall("Q") for _ in range(50)))

    fake.script, bill, luck = reply, [], random.Random(0)
    model = {"name": "fake", "base_url": fake.url} | ({"price": price} if price else {})
    asyncio.run(main())
    assert sum(bill) <= 1.03 * 300 * (2 * 1000 + 8 * 2 * 20)


def test_a_cheap_stage_that_never_works_is_only_probed(db):
    def small(_):
        asked.append(1)
        raise confgen.CallFailed("no scores")

    asked = []
    with warmed(cascade(by_question, small), db, 300) as model:
        assert "CallFailed" in str(model.status())
    assert len(asked) < 120
