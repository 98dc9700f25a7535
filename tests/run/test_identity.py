"""Another model, function or pipeline is known as another, whatever it is called."""

import re
from dataclasses import dataclass
from datetime import date
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from cases import chat, fake_task, numbers, policy_of
from conftest import ROOT

import confgen
from confgen.identity import code_digest
from confgen.tasks.agents import Retrying


def test_the_model_behind_a_name_may_not_change(fake, db, tmp_path, cli, server):
    task = fake_task(fake, rule={"select": "first"})
    policy = policy_of(task, db, 0.5)
    _, address = server("serve", "policy.json")
    assert chat(address)[0] == 200
    fake.model, before = "fake-2", len(fake.requests)
    changed = "was 'fake-1', and is now 'fake-2'"
    with pytest.raises(confgen.CallFailed, match=changed):
        confgen.collect(task, numbers(60), db)
    with pytest.raises(confgen.CallFailed, match=changed):
        confgen.Runner(policy).run_all(numbers(60), tmp_path / "log.db")
    assert changed in cli("run", "policy.json", "Say 1", status=1).stderr
    assert changed in chat(address)[1]["error"]["message"]
    assert len(fake.requests) == before + 4
    confgen.collect(task, numbers(9), tmp_path / "other.db")
    with pytest.raises(confgen.Error, match="another model"):
        policy.apply(confgen.read(tmp_path / "other.db"))
    fake.model = "fake-1"
    assert confgen.collect(task, numbers(60), db).calls == 150


@pytest.mark.parametrize("routed", [False, True])
def test_only_a_router_may_change_its_model_within_a_run(fake, db, routed):
    fake.script = lambda _: setattr(fake, "model", f"fake-{len(fake.requests) // 40}")
    if routed:
        runner = confgen.Runner(policy_of(fake_task(fake, {"routed": True}), db))
        assert runner.run("Say 1").calls
        runner.close()
    else:
        with pytest.raises(confgen.CallFailed, match="routed = true"):
            policy_of(fake_task(fake), db)
        assert len(fake.requests) <= 40 + 8


def over(example, output, bar=0):
    return len(output) > bar


def closure(bar):
    return lambda example, output: len(output) > bar


def wrapped(bar):
    inner = closure(bar)
    return lambda *arguments: inner(*arguments)


def with_default(bar):
    return lambda example, output, bar=bar: len(output) > bar


def configured(bar):
    config = SimpleNamespace(bar=bar)
    return lambda example, output: len(output) > config.bar


@dataclass(slots=True)
class Over:
    bar: object
    calls: int = 0

    def __call__(self, example, output):
        self.calls += 1
        return len(output) > self.bar

    def method(self, example, output):
        return len(output) > self.bar


@pytest.mark.parametrize(
    "make",
    [
        lambda bar: partial(over, bar=bar),
        lambda bar: partial(lambda first, *_: first, bar),
        lambda bar: eval(f"lambda example, output: len(output) > {bar}"),
        lambda bar: (lambda *_: 1, lambda *_: 0)[bar - 1],
        lambda bar: Over(bar).method,
        lambda bar: partial(lambda inner, *rest: inner.method(*rest), Over(bar)),
        *(closure, wrapped, with_default, configured, Over),
    ],
)
def test_a_function_is_known_by_what_it_is_bound_to(make):
    used = make(1)
    used({}, "xx")
    assert code_digest(used) == code_digest(make(1)) != code_digest(make(2))


@pytest.mark.parametrize(
    "value",
    [
        lambda k: {"a": [k]},
        lambda k: {k, "x"},
        lambda k: np.full(5000, k),
        re.compile,
        lambda k: date(2000, 1, ord(k) % 20),
    ],
)
def test_values_of_every_usual_kind_count(value):
    one, same, other = (code_digest(closure(value(k))) for k in "aab")
    assert one == same != other


def test_state_and_keys_do_not_count():
    def make(seen, count, api_key):
        def judge(example, output):
            nonlocal count
            count += 1
            seen.append(api_key)

        return judge

    def logging(seen, example, output):
        seen.append(output)

    assert code_digest(partial(logging, [])) == code_digest(partial(logging, [1]))
    assert code_digest(make([], 0, "a")) == code_digest(make([1], 5, "b"))


def test_another_partial_is_judged_anew_and_is_no_stand_in(fake, db, tmp_path):
    for bar, label in ((0, 1), (9, 0)):
        confgen.collect(fake_task(fake, judge=partial(over, bar=bar)), numbers(9), db)
        assert confgen.read(db).labels.max() == label
    assert len(fake.requests) == 45
    for name, task in {
        "scorer": lambda k: fake_task(fake, scorer=partial(over, bar=k)),
        "model": lambda k: confgen.Task(partial(max, k, key=len), scorer="agreement", judge=over),
        "agent": lambda k: Retrying(partial(max, k, key=len), over, over),
    }.items():
        one, other = (0, 9) if name == "scorer" else ("this one", "that one")
        policy = policy_of(task(one), tmp_path / f"{name}.db", 0.5)
        confgen.Runner(policy, task(one))
        with pytest.raises(confgen.Error, match="calibrated with another"):
            confgen.Runner(policy, task(other))


@pytest.mark.slow
def test_a_pipeline_is_known_by_its_weights_and_scheduler(needs, monkeypatch, db):
    needs("diffusers", "sklearn")
    monkeypatch.syspath_prepend(ROOT / "examples")
    import digits

    from confgen.tasks.images import Unmemorized

    def collect():
        options = digits.OPTIONS | {"num_inference_steps": 1}
        return confgen.collect(Unmemorized(pipeline, budget=1, **options), ["plain one"], db)

    pipeline = digits.untrained()
    assert [collect().calls, collect().calls] == [1, 0]
    pipeline.scheduler.register_to_config(beta_end=0.5)
    with pytest.raises(confgen.Error, match=r"another generator\.weights\.scheduler"):
        collect()
    pipeline.unet.conv_in.weight.data += 0.01
    with pytest.raises(confgen.Error, match=r"another generator\.weights\.unet"):
        collect()


def answering(inner):
    return lambda messages: inner["say"](messages)


@pytest.mark.parametrize(
    "models",
    [
        (lambda messages: "a", lambda messages: "b"),
        (eval("lambda messages: 'a'"), eval("lambda messages: 'b'")),
        (answering({"say": lambda _: "a"}), answering({"say": lambda _: "b"})),
    ],
)
@pytest.mark.parametrize(
    "task", [partial(confgen.Task, scorer="agreement"), partial(Retrying, scorer=over)]
)
def test_two_lambdas_share_no_store_and_no_policy(models, task, db):
    one, other = (task(model, judge=over) for model in models)
    policy = policy_of(one, db, 0.5)
    assert confgen.collect(task(models[0], judge=over, budget=2), numbers(30), db).calls == 0
    with pytest.raises(confgen.Error, match="made with another"):
        confgen.collect(other, numbers(30), db)
    with pytest.raises(confgen.Error, match="calibrated with another"):
        confgen.Runner(policy, other)


def test_two_lambdas_that_judge_share_no_verdict(db):
    for model, label in ((lambda _: "Yes", 1), (lambda _: "No", 0)):
        judge = {"name": "model", "model": model}
        confgen.collect(confgen.Task(str, scorer="agreement", judge=judge), numbers(2), db)
        assert confgen.read(db).labels[0] == label


def test_a_name_says_that_an_edited_function_is_the_same(db):
    def model(messages):
        return "a"

    def edited(messages):
        return "a".lower()

    def task(model, scorer):
        scorer = {"function": scorer, "name": "mine"}
        return confgen.Task(model, scorer=scorer, judge=over)

    policy = policy_of(task(model, lambda *_: 1), db, 0.5)
    named = task({"function": edited, "name": "model"}, lambda *_: 1.0)
    assert confgen.collect(named, numbers(30), db).calls == 0
    assert confgen.Runner(policy, named).run("Q").outputs


def of_a_module(source, **values):
    return eval(source, values)


@pytest.mark.parametrize("source", ["len(o) > t", "all(len(x) > t for x in [o])"])
def test_a_lambda_is_known_by_the_plain_values_that_it_reads_from_its_module(db, source):
    for t, label in ((0, 1), (5, 0)):
        judge = of_a_module(f"lambda e, o: {source}", t=t)
        confgen.collect(confgen.Task(lambda _: "abc", scorer="agreement", judge=judge), ["Q"], db)
        assert confgen.read(db).labels[0] == label


def test_but_not_by_its_modules_keys_lists_or_other_names():
    def known_as(k, pair=(1, "a")):
        values = {"API_KEY": k, "seen": [k], "count": k, "pair": pair}
        return code_digest(of_a_module("lambda o: (API_KEY, seen, o.count, pair)", **values))

    assert known_as("a") == known_as("b") != known_as("a", (1, "b"))


def test_what_was_stored_without_those_values_goes_on_with_no_call(db, tmp_path, monkeypatch):
    called = []

    def task(t=1):
        scorer, judge = (of_a_module("lambda *_: c.append(0) or t", c=called, t=t) for _ in "ab")
        answer = of_a_module("lambda reply: reply[:t]", t=t)
        return confgen.Task(str, scorer=scorer, judge=judge, answer=answer, rule={"select": "vote"})

    with monkeypatch.context() as earlier:
        earlier.setattr("confgen.identity._module_values", lambda _: {}, raising=False)
        policy_of(task(), db, 0.5)
    called.clear()
    assert (confgen.collect(task(), numbers(30), db).calls, called) == (0, [])
    old = confgen.load(tmp_path / "policy.json", answer=task().answer.function)
    assert confgen.Runner(old, task()).run("Q").outputs
    with pytest.raises(confgen.Error, match="calibrated with another"):
        confgen.Runner(policy_of(task(), db, 0.5), task(0))
