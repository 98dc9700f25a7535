"""What `SelfCalibrating` makes of an application's requests, against a provider on loopback."""

import itertools
import json

import pytest
from fake_provider import Provider, Reply

import confgen

PRICES = {"small": {"input": 0.1, "output": 0.4}, "large": {"input": 10, "output": 40}}


@pytest.fixture
def provider():
    with Provider().running() as running:
        yield running


def cascade(provider, prices=PRICES, **sections):
    models = [{"name": name, "base_url": provider.url, "price": prices[name]} for name in prices]
    stages = [{"model": model} for model in models]
    return confgen.Task(stage=stages, prompt={"passthrough": True}, **sections)


def tool(name, description=""):
    return {"type": "function", "function": {"name": name, "description": description}}


def form(name):
    return {"type": "json_schema", "json_schema": {"name": name, "schema": {"type": "object"}}}


def counts(model):
    return {one["name"]: one["requests"] for one in model.status()["processes"]}


def asked(system):
    return [{"role": "system", "content": system}, {"role": "user", "content": "Q"}]


def test_applications_are_told_apart_by_model_tools_format_and_effort(provider, db):
    with confgen.SelfCalibrating(cascade(provider), 0.9, db) as model:
        for k in range(2):
            model("Q")
            model("Q", model="other")
            model("Q", tools=[tool("add", f"Day {k}"), tool("find")][:: (-1) ** k])
            model("Q", tools=[tool("add")])
            model("Q", response_format=form("City"))
            model("Q", reasoning_effort="low")
    traits = ["tools: add find", "tools: add", "format: City", "reasoning_effort low"]
    assert counts(model) == dict.fromkeys(["large", "other", *(f"large, {t}" for t in traits)], 2)


def test_only_a_system_prompt_that_recurs_is_another_application(provider, db):
    task = confgen.Task(lambda _: "a", budget=2, prompt={"passthrough": True})
    with confgen.SelfCalibrating(task, 0.9, db) as model:
        for k in range(20):
            model(asked("You sort mail. " * 20 + f"It is 9:{k}."))
            model(asked(f"This is customer {k}."))
        assert [*counts(model).values()] == [40]
        for _ in range(20):
            model(asked("You write poems."))
    assert [*counts(model).values()] == [49, 11]
    with confgen.SelfCalibrating(task, 0.9, db) as model:
        model(asked("You write poems."))
        model(asked("You sort mail. " * 20))
    assert [*counts(model).values()] == [50, 12]


@pytest.mark.parametrize("name", ["small", "small-2026-10-21"])
def test_a_request_that_names_the_cheap_model_is_sent_once(provider, db, name):
    with confgen.SelfCalibrating(cascade(provider), 0.9, db) as model:
        assert {model("Q", model=name).calls for _ in range(5)} == {1}
    assert [request.model for request in provider.requests] == [name] * 5


def test_a_vote_at_temperature_0_is_sent_once(provider, db):
    task = confgen.Task({"name": "large", "base_url": provider.url}, prompt={"passthrough": True})
    with confgen.SelfCalibrating(task, 0.9, db) as model:
        assert {model("Q", temperature=0).calls for _ in range(5)} == {1}
        assert [request.body.get("n", 1) for request in provider.requests] == [1] * 5
        model("Q", temperature=0.5)
    assert sum(request.body.get("n", 1) for request in provider.requests[5:]) > 5


def test_without_log_probabilities_a_second_sample_tells_which_replies_are_sure(provider, db):
    def script(request):
        is_lost = request.model == "small" and "Hard" in str(request.body)
        return Reply(None, [("add", {"a": next(guesses) if is_lost else 0})])

    provider.script, guesses = script, itertools.count(1)
    with confgen.SelfCalibrating(cascade(provider), 0.9, db) as model:
        questions = ["Easy", "Hard"] * 150
        answers = [model(one, tools=[tool("add")], temperature=0) for one in questions][200:]
    easy, hard = answers[::2], answers[1::2]
    assert sum(not one.in_full for one in easy) > 30
    assert sum(one.in_full for one in hard) > 35
    # At the client's temperature the second sample would only repeat the first.
    sent = {(request.model, request.body["temperature"]) for request in provider.requests}
    assert sent == {("small", 0), ("small", 1), ("large", 0)}
    (process,) = model.status()["processes"]
    assert process["calls"] == len(provider.requests)
    assert "a second sample" in process["note"]


@pytest.mark.parametrize("answer", [{}, {"kind": "json", "fields": ["category"]}])
def test_the_status_names_the_fields_that_would_match(provider, db, answer):
    def script(_):
        return Reply(json.dumps({"reason": f"Secret {next(reasons)}", "category": "refund"}))

    provider.script, reasons = script, itertools.count()
    with confgen.SelfCalibrating(cascade(provider, answer=answer or None), 0.9, db) as model:
        for _ in range(22):
            model("Q", response_format=form("Ticket"))
        assert model.status()["processes"][0]["note"] is None  # One input's fields may be its own.
        for number in range(24):
            model(f"Q{number}", response_format=form("Ticket"))
    (process,) = model.status()["processes"]
    assert process["note"] == (
        None
        if answer
        else 'Replies rarely match, since they differ in "reason". With fields = ["category"] under'
        " [answer], and a new store, 100% would match, which would save about 98% or more."
    )


@pytest.mark.parametrize("keep_text", [False, True])
def test_a_policy_whose_settings_hold_text_is_exported_only_with_keep_text(provider, db, keep_text):
    with confgen.SelfCalibrating(cascade(provider), 0.9, db, keep_text=keep_text) as model:
        for k in range(50):
            model("Q", stop=["Zebra"], temperature=0.5, max_tokens=10 + k)
    note = model.status()["processes"][0]["note"] or ""
    assert (bool(model.policy), b"Zebra" in db.read_bytes()) == (keep_text, keep_text)
    assert ("--keep-text" in note) != keep_text
    if keep_text:
        last = model.policy.described()["process"]["generator"]["stages"][-1]
        assert last["sampling"] == {"stop": ["Zebra"], "temperature": 0.5}
