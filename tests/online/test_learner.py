"""Calibrating on traffic: against its definition, and in simulations that a naive one fails."""

import asyncio
import heapq
import random
import sqlite3
from collections import Counter
from contextlib import closing, suppress
from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import confgen
from confgen.core.guarantees import guarantee_of
from confgen.core.rules import select_all
from confgen.formats.live_store import FullRun, LiveStore
from confgen.online.full_runs import FullRuns, against_full_run
from confgen.online.learner import Learner, Shared

BUDGET = 7
VOTES = FullRuns(against_full_run(confgen.Task(pytest.fail, budget=BUDGET)))


def votes(rng, n, hard=0.3):
    """Simulated: easy questions nearly always get one answer, and hard ones any of three."""
    is_hard = rng.random(n) < hard
    odd = rng.random((n, BUDGET)) < np.where(is_hard, 0.9, 0.04)[:, None]
    return odd * rng.integers(0, 3, (n, BUDGET)), is_hard


def run_of(row):
    return FullRun([*map(int, row)], [0] * BUDGET, [0] * BUDGET)


FRESH = confgen.Samples(answers=votes(np.random.default_rng(99), 4000)[0].astype(str))


def agreement(policy):
    draws = np.random.default_rng(0).random(len(FRESH))
    own, full = (
        FRESH.answers[select_all(FRESH, policy.selector, np.full(len(FRESH), at), draws).mask]
        for at in (policy.threshold, inf)
    )
    return np.mean(own == full)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with LiveStore(tmp_path_factory.mktemp("live") / "live.db", create=True) as opened:
        opened.prepare(VOTES.record)
        yield opened


def learner_on(store, gamma=0.9, seed=0, *, anew=True, **options):
    if anew:
        store.remove("p")
    shared = Shared(guarantee_of(gamma, **options), lambda job: job(store), lambda work: work())
    shared.rng.seed(seed)
    stored = store.processes().get("p")
    return Learner("p", VOTES, shared, stored and stored | {"runs": list(store.runs("p"))})


def traffic(learner, rows, delays):
    """Each request ends after so many later ones have arrived. Counts those under each policy."""
    waiting, served = [], Counter()
    for now, (row, delay) in enumerate(zip(rows, delays, strict=True)):
        heapq.heappush(waiting, (now + delay, now, ticket := learner.admit(), row))
        if ticket.number is None:
            served[ticket.in_force.policy] += 1
        while waiting and waiting[0][0] <= now:
            *_, ticket, row = heapq.heappop(waiting)
            if ticket.number is not None:
                learner.ran(ticket, run_of(row))
                continue
            growing = ticket.in_force.policy.start(key=now)
            learner.stopped(
                ticket, next(k for k, one in enumerate(row, 1) if not growing.add(str(one)))
            )
    return served


@settings(max_examples=25)
@given(seed=st.integers(0, 999), n=st.integers(40, 260), ended=st.floats(0.97, 1))
def test_it_calibrates_on_a_fixed_number_of_the_first_to_arrive(store, seed, n, ended):
    rng, learner = np.random.default_rng(seed), learner_on(store)
    learner.shared.window = 149
    fates = rng.choice(["whole", "failed", "no call"], n, p=[0.96, 0.01, 0.03])
    runs = [
        {"whole": run_of(row), "failed": FullRun()}.get(fate)
        for row, fate in zip(votes(rng, n)[0], fates, strict=True)
    ]
    tickets, done = [learner.admit() for _ in runs], rng.permutation(n)[: round(ended * n)]
    for place in done:
        learner.ran(tickets[place], runs[place])
    first_open = min({*range(n + 1)} - {*done})
    counted = [run for run in runs[:first_open] if run]
    size = max([k for k in range(49, n + 1, 50) if k <= len(counted)], default=0)
    if not size:
        assert learner.in_force is None
        return
    answers = [[*map(str, run.votes)] or [None] for run in counted[:size][-149:]]
    expected = confgen.calibrate(confgen.Samples(answers=answers), 0.9, select="vote")
    assert (learner.published.threshold, learner.published.n) == (expected.threshold, expected.n)
    again = learner_on(store, anew=False)
    again.shared.window = 149
    again.review()
    assert again.forgotten + len(again.runs) == len(counted) + (first_open < n)
    if len(counted) % 50 != 48:
        assert again.published.threshold == expected.threshold


@pytest.mark.slow
def test_the_promise_holds_when_hard_requests_take_longer(store):
    rates, below = [], []
    for seed in range(40):
        rows, is_hard = votes(np.random.default_rng(seed), 600)
        served = traffic(learner_on(store, 0.95, seed), rows, 150 * is_hard)
        true = [agreement(policy) for policy in served]
        rates.append(np.average(true, weights=[*served.values()]))
        below += [rate < policy.level for rate, policy in zip(true, served, strict=True)]
    assert 0.95 - 0.01 < np.mean(rates) < 0.975
    assert np.mean(below) < 0.1
    quick = confgen.Samples(answers=rows[~is_hard][:59].astype(str))
    assert agreement(confgen.calibrate(quick, 0.95, select="vote")) < 0.92


@pytest.mark.slow
def test_the_promise_holds_when_clients_leave_hard_requests(tmp_path):
    async def model(messages):
        if is_hard := messages[0]["content"] == "hard":
            waiting.append(is_hard)
            await gone[-1].wait()
        return str(luck.randrange(3) * (luck.random() < (0.9 if is_hard else 0.04)))

    async def impatient(own, question):
        asked, before = asyncio.ensure_future(own.acall(question)), len(waiting)
        while not asked.done() and len(waiting) == before:
            await asyncio.sleep(0.001)
        asked.cancel()
        with suppress(asyncio.CancelledError):
            return await asked

    async def learnt(seed):
        task = confgen.Task({"function": model, "name": "m", "concurrency": 999}, budget=BUDGET)
        async with confgen.SelfCalibrating(task, 0.98, tmp_path / f"{seed}.db") as own:
            questions = luck.choices(["hard", "easy"], [3, 7], k=49)
            gone.append(asyncio.Event())
            answers = [await impatient(own, one) for one in questions]
            gone[-1].set()
        assert not any(one for one, text in zip(answers, questions, strict=True) if text == "hard")
        return agreement(own.policy)

    luck, waiting, gone = random.Random(0), [], []
    assert np.mean([asyncio.run(learnt(seed)) for seed in range(40)]) > 0.98 - 0.01


@pytest.mark.slow
def test_steady_traffic_rarely_starts_again_and_harder_traffic_mostly_does_soon(store):
    alarms = noticed = 0
    for seed in range(6):
        rng, learner = np.random.default_rng(seed), learner_on(store, 0.97, seed)
        rows, is_hard = votes(rng, 6000, 0.1)
        traffic(learner, rows, 30 * is_hard)
        alarms += (before := learner.figures.totals.alarms)
        traffic(learner, votes(rng, 800, 0.9)[0], [0] * 800)
        noticed += learner.figures.totals.alarms > before
        assert learner.in_force
    assert alarms <= 1
    assert noticed >= 5


def test_the_audit_sees_a_fall_that_changes_no_calls(store):
    learner = learner_on(store, 0.98)
    for row in [[0] * BUDGET] * 49 + [[1] + [0] * (BUDGET - 1)] * 8:
        while (ticket := learner.admit()).number is None:
            learner.stopped(ticket, 1)
        learner.ran(ticket, run_of(row))
    (alarm,) = learner.figures.alarms
    assert "Agreement with the full run fell" in alarm["reason"]
    assert (learner.in_force, learner.figures.totals.same) == (None, 0)
    assert learner.figures.described()["agreement"] is None


def test_the_store_keeps_a_window_and_the_share_falls(store):
    learner = learner_on(store, confidence=0.9)
    learner.shared.window = 149
    rows = votes(np.random.default_rng(0), 6000)[0]
    served = traffic(learner, rows, [0] * len(rows))
    assert 0.9 * len(rows) < served.total() < 0.98 * len(rows)
    assert learner.published.promise.startswith("With 90% confidence")
    with closing(sqlite3.connect(store.path)) as db:
        assert 149 <= db.execute("SELECT count(*) FROM full_runs").fetchone()[0] < 200


def test_another_model_behind_the_name_starts_it_again(tmp_path):
    names = ["one"]
    task = confgen.Task(
        {"function": lambda _: confgen.Reply("a", model=names[0]), "name": "m"}, budget=3
    )
    with confgen.SelfCalibrating(task, 0.9, tmp_path / "live.db") as model:
        assert not all(model("Q").in_full for _ in range(2000))
        names[0] = "two"
        assert model("Q").in_full
        (status,) = model.status()["processes"]
    assert status["state"] == "learning"
    assert "was 'one', and is now 'two'" in status["latest_alarms"][0]["reason"]


def test_answers_that_never_agree_keep_it_learning_and_it_says_why(tmp_path):
    task = confgen.Task(lambda _: str(random.random()), budget=3)
    with confgen.SelfCalibrating(task, 0.9, tmp_path / "live.db") as model:
        assert all(model("Q").in_full for _ in range(70))
    assert "nothing to vote on" in model.status()["processes"][0]["why"]


def test_only_the_latest_processes_hold_a_place(tmp_path):
    def answer(messages):
        if messages[0]["content"] == "bad":
            raise confgen.CallFailed("rejected")
        return "a"

    task = confgen.Task(answer, budget=2, prompt={"passthrough": True})
    with confgen.SelfCalibrating(task, 0.9, tmp_path / "live.db", max_processes=2) as model:
        with pytest.raises(confgen.CallFailed):
            model("bad", temperature=9)
        for temperature in (0.1, 0.2, 0.3, 0.2):
            model("Q", temperature=temperature)
        assert [one["requests"] for one in model.status()["processes"]] == [2, 1, 1]
        next(iter(model._learners.values())).figures.totals.time = 0
        model("Q", temperature=0.3)
    with confgen.SelfCalibrating(task, 0.9, tmp_path / "live.db") as model:
        assert [one["name"][-3:] for one in model.status()["processes"]] == ["0.2", "0.3"]


THREE = {"stage": [{"model": pytest.fail}] * 3}


@pytest.mark.parametrize(
    ("sections", "options", "message"),
    [
        ({"rule": {"require": "any"}}, {}, "Only the requirement `same`"),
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
    with confgen.SelfCalibrating(confgen.Task(model, budget=5), 0.98, db) as own:
        with pytest.raises(RuntimeError):
            own("bad")
        for _ in range(48):
            own("Q")
    (status,) = own.status()["processes"]
    assert (status["examples"], status["state"]) == (49, "learning")


def test_runs_from_before_an_alarm_do_not_calibrate_after_it(store):
    learner = learner_on(store)
    earlier = [learner.admit() for _ in range(49)]
    learner.start_again("Another model answers.")
    for ticket in earlier:
        learner.ran(ticket, run_of([0] * BUDGET))
    assert (learner.in_force, learner.runs, list(store.runs("p"))) == (None, [], [])


def test_requests_that_fail_are_not_taken_for_short_ones(db):
    def model(messages):
        if messages[0]["content"] == "down":
            raise confgen.CallFailed("down")
        return str(luck.randrange(2))

    luck = random.Random(0)
    with confgen.SelfCalibrating(confgen.Task(model, budget=15), 0.9, db) as own:
        while own("Q").in_full:
            pass
        for _ in range(220):
            with pytest.raises(confgen.CallFailed):
                own("down")
        assert not own.status()["processes"][0]["latest_alarms"]


def test_two_replies_with_no_answer_are_not_the_same():
    task = confgen.Task(pytest.fail, budget=2, scorer=max, rule={"select": "first"})
    best_of = FullRuns(against_full_run(task))
    runs = [FullRun([0, 0], [1, 2], [0, 0])] * 20
    policy = best_of.calibrated(best_of.samples(runs), guarantee_of(0.9))
    assert best_of.tested(runs[0], policy).same
    assert not best_of.tested(FullRun([-1, -1], [1, 2], [0, 0]), policy).same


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
    (status,) = model.status()["processes"]
    assert (status["examples"], status["unanswered"], status["reached"]["small"]) == (0, 0, 0)
