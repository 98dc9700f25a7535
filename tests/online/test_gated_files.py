"""A student, a router and the judge of `as-good` in a file."""

import re
import sys

import numpy as np
import polars as pl
import pytest
from fake_provider import Provider, Reply
from simulated_learning import (
    STUDENT,
    TOPICS,
    logged,
    luck,
    make_repeatable,
    model,
    prose,
    prose_task,
    share_of,
    student_task,
    tickets,
    topic,
)

import confgen
from confgen.cli.main import main
from confgen.online.learned.lessons import NO_REPEATS


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    make_repeatable(monkeypatch)


def truth(text):
    return TOPICS[int(3 * luck(text))] if "hard" in text else topic(text)


def small(text):
    is_right = "hard" not in text or luck(text, "small") < 0.3
    return confgen.Reply(truth(text) if is_right else "none", -luck(text) - (not is_right) / 2)


def task_of(kind, bill=None, answer=truth):
    large, cheap = ({"model": model(*own, bill)} for own in (("large", answer), ("small", small)))
    stages = {
        "student": [STUDENT, large],
        "student, cheap": [STUDENT, cheap, large],
        "student, vote": [STUDENT, large | {"samples": 3}],
        "router": [cheap | {"scorer": "router"}, large],
        "student, router": [STUDENT, cheap | {"scorer": "router"}, large],
    }
    if kind in stages:
        return confgen.Task(stage=stages[kind])
    return prose_task(scorer="router" if "router" in kind else None, judge=None, bill=bill)


KINDS = ["student", "student, cheap", "student, vote", "router", "student, router"]
KINDS += ["as-good", "as-good, router"]


def share_kept(kind, inputs, db):
    rows = zip(logged(db), inputs, strict=True)
    is_judged = "as-good" in kind
    return np.mean(
        ["Poor" not in own.output if is_judged else own.output == truth(t) for own, t in rows]
    )


@pytest.mark.parametrize("confidence", [None, 0.9])
@pytest.mark.parametrize("kind", KINDS)
def test_the_printed_sentence_holds_and_a_second_run_is_free(kind, confidence, db):
    bill, inputs = [], sorted(tickets(500))
    terms = {"gamma": 0.9, "confidence": confidence}
    shown = confgen.run_all(task_of(kind, bill), inputs, db, **terms).figures
    sure, least = re.match(
        r"With (\d+)% .* least ([\d.]+)% of these 500", shown["promise"]
    ).groups()
    assert (sure, least) == ("90", "90") if confidence else sure == "95"
    assert ("The judge is the model large" in shown["promise"]) == ("as-good" in kind)
    assert share_kept(kind, inputs, db) >= float(least) / 100
    assert shown["cost"] == pytest.approx(sum(call.cost for call in bill))
    assert shown["calls"] == len(bill)
    assert shown["cost_saved"] > (-0.02 * shown["full_cost"] if confidence else 0)
    if not confidence:
        first, _ = logged(db), bill.clear()
        again = confgen.run_all(task_of(kind, bill), inputs, db, **terms).figures
        assert (bill, logged(db), again["promise"]) == ([], first, shown["promise"])


@pytest.mark.parametrize("confidence", [None, 0.8])
def test_a_student_keeps_the_promise_over_many_files(confidence, tmp_path):
    def noisy(text):
        return topic(text) if luck(text) < 0.75 else "other"

    inputs, shares = tickets(170), []
    for seed in range(12):
        db = tmp_path / f"{seed}.db"
        confgen.run_all(student_task(noisy), inputs, db, gamma=0.95, confidence=confidence)
        shares.append(np.mean(np.array([*map(noisy, inputs)]) == [r.output for r in logged(db)]))
    assert 0.95 - 0.01 < np.mean(shares) < 1
    assert not confidence or np.mean(np.less(shares, 0.95)) <= 0.25


def test_the_least_sure_rows_are_paid_for_first(db):
    bill = []
    confgen.run_all(student_task(truth, bill), tickets(1000), db, gamma=0.99)
    is_hard = ["hard" in call.prompt for call in bill]
    assert np.mean(is_hard[:100]) < 0.4 < 0.8 < np.mean(is_hard[100:125])
    assert share_of("student", logged(db)) > 0.5


def test_outputs_that_never_repeat_are_said_to(db):
    shown = confgen.run_all(student_task(str.upper), tickets(400), db, gamma=0.9).figures
    assert (shown["caveat"], shown["calls"], shown["level"]) == (NO_REPEATS, 400, 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rows", "gamma"), [(1, 0.9), (2, 0.4), (7, 0.99), (30, 0.1)])
def test_tiny_files(kind, rows, gamma, db):
    done = confgen.run_all(task_of(kind), tickets(rows), db, gamma=gamma, confidence=0.9)
    assert share_kept(kind, tickets(rows), db) >= done.figures["level"] - 1e-9 >= gamma - 2e-9


@pytest.mark.parametrize("kind", ["student", "student, cheap", "as-good, router"])
def test_a_limit_on_the_cost_resumes_without_paying_twice(kind, db):
    bill, inputs = [], tickets(300)
    limit = 0.12 if "as-good" in kind else 0.003
    for _ in range(20):
        before = len(bill)
        done = confgen.run_all(task_of(kind, bill), inputs, db, gamma=0.9, max_cost=limit)
        assert sum(call.cost for call in bill[before:]) < 1.3 * limit
        if not done.pending:
            break
        assert not done.figures
    assert before > 0
    assert len({(call.model, call.prompt) for call in bill}) == len(bill) == done.figures["calls"]
    assert share_kept(kind, inputs, db) >= done.figures["level"]


@pytest.mark.parametrize("kind", ["student", "student, cheap", "router"])
def test_rows_that_failed_are_made_up(kind, db):
    def flaky(text):
        if is_broken and luck(text, "fails") < 0.1:
            raise confgen.CallFailed("down")
        return truth(text)

    bill, inputs, is_broken = [], tickets(400), True
    with pytest.raises(confgen.CallFailed, match="stay pending"):
        confgen.run_all(task_of(kind, bill, flaky), inputs, db, gamma=0.9)
    is_broken = False
    done = confgen.run_all(task_of(kind, bill, flaky), inputs, db, gamma=0.9)
    assert len({(call.model, call.prompt) for call in bill}) == len(bill) == done.figures["calls"]
    assert done.figures["cost"] == pytest.approx(sum(call.cost for call in bill))
    assert share_kept(kind, inputs, db) >= done.figures["level"]


def test_a_stricter_target_on_the_same_log_is_kept(db):
    inputs = tickets(400)
    for gamma in (0.7, 0.99):
        confgen.run_all(task_of("student"), inputs, db, gamma=gamma, confidence=0.95)
        assert share_kept("student", inputs, db) >= gamma


def test_a_good_score_of_the_reply_wins_in_a_file(db):
    def cheap(text):
        is_poor = luck(text) < 0.25
        return confgen.Reply(prose("small", text, is_poor), -1 - 50 * is_poor - luck(text, "score"))

    task = prose_task(cheap, {"name": "router", "reply": "mean-likelihood"})
    confgen.run_all(task, tickets(1000), db, gamma=0.95)
    assert share_of("small", rows := logged(db)) > 0.5
    assert np.mean(["Poor" in row.output for row in rows]) < 0.08


def test_a_cheap_model_that_is_nearly_always_worse_costs_a_file_next_to_nothing(db):
    bill, inputs = [], tickets(5000)
    task = prose_task(lambda text: prose("small", text, luck(text) < 0.97), judge=None, bill=bill)
    confgen.run_all(task, inputs, db, gamma=0.99)
    direct = 5000 * np.mean([c.cost for c in bill if c.model == "large" and len(c.prompt) < 50])
    assert sum(call.cost for call in bill) <= 1.02 * direct
    assert share_kept("as-good", inputs, db) >= 0.99


def test_a_judge_that_cannot_be_read_passes_nothing(db):
    judge = {"model": model("judge", lambda _: "Both are good.")}
    task = prose_task(lambda text: prose("small", text), judge=judge)
    confgen.run_all(task, tickets(400), db, gamma=0.9, min_readable=0)
    assert share_of("small", logged(db)) <= 0.1


def test_collect_and_calibrate_with_a_judge(db):
    def cheap(text):
        return confgen.Reply(
            prose("small", text, "hard" in text), -1 - ("hard" in text) - luck(text)
        )

    task = prose_task(cheap, "mean-likelihood", judge=None)
    confgen.collect(task, tickets(80), db)
    policy = confgen.calibrate(confgen.read(db), 0.95)
    assert "judge" in policy.promise
    runner = confgen.Runner(policy, task)
    stages = [runner.run(text).stage for text in tickets(40, 100)]
    assert 28 <= stages.count("small") <= 34


def test_the_command_names_each_rows_stage(tmp_path, monkeypatch, capsys):
    def script(request):
        return Reply(topic(request.body["messages"][0]["content"]))

    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"input": tickets(200)}).write_csv("q.csv")
    with Provider(script).running() as provider:
        large = f'model = {{ name = "large", base_url = "{provider.url}" }}'
        (tmp_path / "task.toml").write_text(f"[[stage]]\nstudent = true\n[[stage]]\n{large}")
        command = "confgen run task.toml q.csv --gamma 0.9 -o out.csv"
        for more in ([], ["--dry-run"]):
            monkeypatch.setattr(sys, "argv", [*command.split(), *more])
            with pytest.raises(SystemExit, match=r"^(0|None)$"):
                main()
    out = pl.read_csv("out.csv")
    assert out["output"].to_list() == [*map(topic, tickets(200))]
    assert {*out["stage"]} == {"student", "large"}
    assert (out["stage"] == "large").sum() == len(provider.requests)
    assert "of these 200 rows" in " ".join(capsys.readouterr().out.split())
