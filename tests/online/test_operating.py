"""Shadow mode, the daily cap, and whether the status tells the truth about money."""

import time
from types import SimpleNamespace

import pytest
from simulated_cascade import PRICES, Replay, simulated_rows

import confgen
from confgen.online import cap, figures, self_calibrating


@pytest.fixture
def replay():
    return Replay(simulated_rows())


def money(model, currency="USD"):
    return model.status()["totals"]["money"][currency]


@pytest.mark.slow
def test_shadow_mode_changes_no_answer_and_forecasts_what_is_then_saved(replay, db, monkeypatch):
    monkeypatch.setattr("confgen.online.forecast.HORIZON", 8000)
    with confgen.SelfCalibrating(replay.task(), 0.98, db, shadow=True) as model:
        assert {answer.stage for answer in replay.send(model, 8000)} == {"large"}
    status = model.status()
    assert 1 < replay.bill / replay.direct < 1.02
    assert money(model)["saved"] == pytest.approx(replay.direct - replay.bill)
    assert (status["state"], status["processes"][0]["promise"]) == ("shadow", None)
    assert "without --shadow" in status["headline"]["to_do"]
    savings = {row["gamma"]: row["saving"] for row in status["forecast"]["savings"]}
    assert savings[0.9] > savings[0.95] > savings[0.98] > savings[0.99]
    replay.bill = replay.direct = 0
    with confgen.SelfCalibrating(replay.task(), 0.9, db) as model:
        (process,) = model.status()["processes"]
        assert process["examples"] == status["processes"][0]["examples"]
        assert "allowance of 100 requests" in process["promise"]
        # Shadow mode has saved up no misses.
        assert replay.send(model, 1)[0].in_full
        replay.send(model, 8000)
    assert savings[0.9] == pytest.approx(1 - replay.bill / replay.direct, rel=0.15)


def test_in_shadow_mode_nobody_waits_for_a_vote(db):
    calls = []
    task = confgen.Task(lambda _: calls.append(1) or "a", budget=9)
    with confgen.SelfCalibrating(task, 0.9, db, shadow=True, share=0.5) as model:
        assert {model("Q").calls for _ in range(200)} == {1}
    (process,) = model.status()["processes"]
    assert (process["full_calls"], process["calls"]) == (200, len(calls))
    assert len(calls) == 200 + 4 * process["examples"] > 400
    assert process["forecast"][0]["saving"] == pytest.approx(1 - (1 + 5) / 2 / 9, abs=0.02)


def vote(calls):
    def model(_):
        calls.append(1)
        return str(len(calls) % 2)

    return confgen.Task({"function": model, "name": "vote", "price": 0.01}, budget=9)


def test_the_cap_holds_through_a_restart_until_the_next_day(db, monkeypatch):
    calls = []
    with confgen.SelfCalibrating(vote(calls), 0.9, db, max_extra_cost=1) as model:
        answers = [model("Q") for _ in range(30)]
    assert 0.9 < 0.01 * (len(calls) - 30) <= 1
    assert answers[-1].calls == 1
    assert "full run" not in answers[-1].promise
    status = model.status()
    assert (status["state"], status["totals"]["capped"]) == ("capped", 18)
    assert status["cap"]["spent"] == pytest.approx(0.01 * (len(calls) - 30))
    with confgen.SelfCalibrating(vote(calls), 0.95, db, max_extra_cost=1) as model:
        assert model("Q").calls == 1
        tomorrow = time.gmtime(time.time() + 24 * 3600)
        monkeypatch.setattr(
            cap, "time", SimpleNamespace(strftime=time.strftime, gmtime=lambda: tomorrow)
        )
        assert model("Q").calls == 9
        assert model.status()["state"] != "capped"


def test_the_cap_allows_for_the_requests_in_flight(replay, db):
    replay.rows = [(-1, False)]
    with confgen.SelfCalibrating(replay.task(), 0.99, db, max_extra_cost=0.005) as model:
        replay.send(model, 1)
    replay.prompt_tokens, replay.bill, replay.direct = 20_000, 0, 0
    with confgen.SelfCalibrating(replay.task(), 0.99, db, max_extra_cost=0.02) as model:
        replay.send(model, 1, in_flight=1)
        replay.send(model, 100, in_flight=50)
    assert 0.01 < replay.bill - replay.direct <= 0.02


def test_a_cascade_that_saves_never_reaches_the_cap(replay, db):
    with confgen.SelfCalibrating(replay.task(), 0.9, db, max_extra_cost=0.05) as model:
        replay.send(model, 60)
        for _ in range(600):  # These models answer faster than the first plan is found.
            if model.status()["processes"][0]["promise"]:
                break
            time.sleep(0.1)
        replay.send(model, 1000)
    assert (model.status()["totals"]["capped"], model.status()["state"]) == (0, "saving")


@pytest.mark.parametrize(("price", "amount", "why"), [(None, 1, "`price`"), (1, -1, "0 or more")])
def test_a_cap_that_cannot_be_kept_is_refused(db, price, amount, why):
    task = confgen.Task({"function": str, "price": price}, budget=3)
    with pytest.raises(confgen.Error, match=why):
        confgen.SelfCalibrating(task, 0.9, db, max_extra_cost=amount)


@pytest.mark.slow
def test_money_follows_the_bill_when_prompts_prices_and_the_currency_change(replay, db):
    def is_true(currency="USD"):
        assert money(model, currency)["cost"] == pytest.approx(replay.bill)
        return money(model, currency)["saved"] == pytest.approx(
            replay.direct - replay.bill, rel=0.05
        )

    with confgen.SelfCalibrating(replay.task(), 0.9, db) as model:
        replay.send(model, 2000)
        assert is_true()
        replay.prompt_tokens *= 20
        replay.send(model, 300)
        assert is_true()
    replay.prices = PRICES | {"large": {"input": 10, "output": 200}}
    with confgen.SelfCalibrating(replay.task(), 0.9, db) as model:
        replay.send(model, 1000)
        assert is_true()
    dollars, replay.bill, replay.direct = money(model), 0, 0
    with confgen.SelfCalibrating(replay.task(currency="EUR"), 0.9, db) as model:
        replay.send(model, 1000)
        assert is_true("EUR")
    assert money(model) == dollars
    assert "$" in (saved := model.status()["headline"]["saved"])
    assert "EUR" in saved


def test_a_loss_is_not_called_saving(replay, db):
    replay.rows, replay.prices = [(-1, False)], PRICES | {"small": {"input": 2.4, "output": 9}}
    with confgen.SelfCalibrating(replay.task(), 0.99, db) as model:
        replay.send(model, 2500)
    status = model.status()
    assert replay.bill > replay.direct
    assert status["state"] == status["processes"][0]["state"] == "not saving"
    assert "more" in status["headline"]["saved"]


def test_no_spending_is_lost_beyond_the_limit_or_with_a_process(replay, db, monkeypatch):
    task = replay.task(prompt={"passthrough": True})

    def ask(effort):
        model([{"role": "user", "content": "1"}], reasoning_effort=effort)

    with confgen.SelfCalibrating(task, 0.9, db, max_processes=1) as model:
        for effort in ("low", "high", "high"):
            ask(effort)
    with confgen.SelfCalibrating(task, 0.9, db, max_processes=1) as model:
        other = model.status()["processes"][0]
        assert (other["id"], other["cost"]) == ("other", pytest.approx(replay.bill * 2 / 3))
        monkeypatch.setattr(self_calibrating, "_IDLE_LEARNING", 0)
        for effort in ("medium", "max", "low"):
            ask(effort)
        assert money(model)["cost"] == pytest.approx(replay.bill)
    with confgen.SelfCalibrating(task, 0.9, db, max_processes=1) as model:
        assert [one["requests"] for one in model.status()["processes"]] == [2, 1]
        assert (money(model)["cost"], money(model)["requests"]) == (pytest.approx(replay.bill), 6)


def test_a_process_with_no_new_request_shows_the_new_promise(replay, db):
    task = replay.task(prompt={"passthrough": True})
    with confgen.SelfCalibrating(task, 0.8, db) as model:
        for _ in range(100):
            model("1", reasoning_effort="low")
    with confgen.SelfCalibrating(task, 0.97, db) as model:
        (process,) = model.status()["processes"]
    assert "at least 97% " in process["promise"]
    assert (process["requests"], process["agreement"]) == (100, None)


def test_a_swap_is_one_event_for_all_processes(db):
    served = ["old"]
    model = {"function": lambda _: confgen.Reply("a", model=served[0]), "name": "m"}
    task = confgen.Task(model, budget=3, prompt={"passthrough": True})
    with confgen.SelfCalibrating(task, 0.9, db) as own:
        for served[0] in ("old", "new", "old", "new"):
            for effort in ("low", "high"):
                own("Q", reasoning_effort=effort)
    (event,) = own.status()["events"]
    assert "behind 'm' was 'old', and is now 'new'" in event["reason"]


def test_a_pause_is_a_gap_in_the_history(replay, db, monkeypatch):
    with confgen.SelfCalibrating(replay.task(), 0.9, db) as model:
        replay.send(model, 20)
    monkeypatch.setattr(figures, "time", SimpleNamespace(time=lambda: time.time() + 3600))
    with confgen.SelfCalibrating(replay.task(), 0.9, db) as model:
        replay.send(model, 20)
    history = model.status()["processes"][0]["history"]
    (place,) = (place for place, point in enumerate(history) if point.get("gap"))
    before, after = history[place - 1 : place + 1]
    assert before["requests"] == after["requests"] == 20
    assert after["time"] - before["time"] >= 3600


def test_what_other_processes_have_wasted_stops_none_from_learning(replay, db):
    replay.prices = {"small": {"input": 1, "output": 4}, "large": {"input": 3, "output": 12}}
    replay.rows = [(-1, False), (0, True)]
    with confgen.SelfCalibrating(replay.task(prompt={"passthrough": True}), 0.8, db) as model:
        replay.prompt_tokens = 20_000
        for effort in ["low", "medium", "high"] * 60:
            model("0", reasoning_effort=effort)
        replay.prompt_tokens = 20
        for _ in range(5):
            model("1")
        assert "waste" in model.status()["processes"][-1]["why"]
        stages = [model("1").stage for _ in range(2200)]
    assert stages[-100:].count("small") > 50


def test_a_cheap_model_that_turns_wordy_is_no_saving(replay, db):
    replay.rows = [(-1, False)]
    with confgen.SelfCalibrating(replay.task(), 0.9, db) as model:
        while all(answer.in_full for answer in replay.send(model, 500)):
            assert replay.direct < 10
        replay.cheap_tokens = 10_000
        replay.send(model, 1500)
    assert replay.bill < 1.06 * replay.direct
    assert money(model)["full_cost"] == pytest.approx(replay.direct, rel=0.01)


def test_the_headline_says_what_a_vote_is_compared_with(db, monkeypatch):
    monkeypatch.setattr("confgen.online.forecast.HORIZON", 500)
    task = confgen.Task({"function": lambda _: "a", "name": "a", "price": 0.01}, budget=9)
    with confgen.SelfCalibrating(task, 0.9, db, shadow=True, share=0.5) as model:
        for _ in range(2100):
            model("Q")
    assert "calls a request, in place of one" in model.status()["headline"]["saved"]
    with confgen.SelfCalibrating(task, 0.9, db) as model:
        assert model.status()["state"] == "learning"
        for _ in range(1000):
            model("Q")
    assert "against the whole vote of 9" in model.status()["headline"]["saved"]


def test_the_cap_is_reached_by_the_day_and_not_by_one_request(replay, db):
    with confgen.SelfCalibrating(vote([]), 0.9, db) as model:
        model("Q")
    with confgen.SelfCalibrating(vote([]), 0.9, db, max_extra_cost=0.05) as model:
        assert model.status()["cap"]["reached"]
    with confgen.SelfCalibrating(
        replay.task(), 0.9, db.with_stem("b"), max_extra_cost=0.01
    ) as model:
        model("0" + " " * 400_000)
        assert (model.status()["totals"]["capped"], model.status()["cap"]["reached"]) == (1, False)
