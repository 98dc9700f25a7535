"""Votes and cascades on live models: what is called, where keys go, and what it costs."""

import json
import time
from contextlib import closing

import polars as pl
import pytest
from cases import chat, fake_task, numbers, post, write_task
from conftest import SMALL_MODEL
from fake_endpoint import Fake

import confgen
from confgen.run.estimates import estimate

VOTE = {"rule": {"select": "vote"}, "budget": 15, "judge": None}


@pytest.fixture
def fakes():
    with Fake().running() as cheap, Fake().running() as dear, Fake().running() as large:
        large.script = lambda body: {
            "model": "large-1",
            "choices": [{"message": {"content": body["messages"][-1]["content"].split()[-1]}}],
            "usage": {"prompt_tokens": 10, "completion_tokens": 2},
        }
        yield cheap, dear, large


@pytest.fixture
def cascade(fakes, tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "CHEAP_KEY", "LARGE_KEY"):
        monkeypatch.setenv(name, f"secret-of-{name}")
    cheap, dear, large = (one.url for one in fakes)
    (tmp_path / "task.toml").write_text(
        f"""
        sampling.seed = 1
        [[stage]]
        model = {{name = "cheap", base_url = "{cheap}", api_key_env = "CHEAP_KEY"}}
        price = {{input = 100, output = 300}}
        [[stage]]
        model = {{name = "dear", base_url = "{dear}"}}
        samples = 2
        price = 0.05
        [[stage]]
        model = {{name = "large", base_url = "{large}", api_key_env = "LARGE_KEY"}}
        sampling = {{temperature = 0}}
        price = {{input = 8000, output = 10000}}
        """
    )
    pl.DataFrame(numbers(260)).drop("reference").write_csv(tmp_path / "q.csv")
    return tmp_path / "task.toml"


@pytest.mark.slow
def test_a_cascade_from_its_file_to_the_gateway(cascade, fakes, cli, server, tmp_path):
    cheap, dear, large = fakes
    done = json.loads(cli("collect", cascade, "q.csv", "-o", "run.db", "--json").stdout)
    assert (done["calls"], done["cost"]) == (3 * 260, pytest.approx(260 * (0.001 + 0.1 + 0.1)))
    assert [one.keys for one in fakes] == [
        {"Bearer secret-of-CHEAP_KEY"},
        {"Bearer none"},
        {"Bearer secret-of-LARGE_KEY"},
    ]
    assert large.requests[0] | {"messages": 0} == {
        "temperature": 0,
        "model": "large",
        "messages": 0,
    }
    said = cli("calibrate", "run.db", "--gamma", 0.9, "-o", "p.json").stdout
    assert "cascade (cheap, large), same" in said
    assert "against $100 for the full run" in said
    assert "secret" not in (tmp_path / "p.json").read_text("utf-8")
    for one in fakes:
        one.requests.clear()
        one.keys.clear()
    cli("run", "p.json", "q.csv", "-o", "out.csv")
    out = pl.read_csv(tmp_path / "out.csv")
    assert (len(cheap.requests), len(dear.requests)) == (260, 0)
    assert 0 < len(large.requests) == (out["stage"] == "large").sum() < 200
    assert out["spent"].sum() == pytest.approx(0.26 + 0.1 * len(large.requests))
    assert (out["output"].cast(str) == out["input"].str.strip_prefix("Say ")).mean() > 0.82
    assert cheap.keys == large.keys == {"Bearer none"}
    address = server("serve", "p.json", "--task", cascade, "--log", "log.db", "--log-share", 1)[1]
    replies = [chat(address, model="large")[1] for _ in range(30)]
    assert {one["confgen"]["stage"] for one in replies} == {"cheap", "large"}
    assert {round(one["confgen"]["cost"], 6) for one in replies} == {0.001, 0.101}
    while len(log := confgen.read(tmp_path / "log.db")) < 30:
        time.sleep(0.05)
    assert (log.budget, len(dear.requests)) == (4, 0)
    (watch,) = json.loads(cli("audit", "p.json", "log.db", "--json").stdout)["watches"]
    assert watch["n"] == 30
    assert "over 260 examples" in cli("audit", "p.json", "run.db").stdout
    cli("run", "p.json", "q.csv", "-o", "cut.db")
    assert "full runs are not known" in cli("audit", "p.json", "cut.db", status=2).stderr


def test_a_policy_sends_the_key_only_to_the_stage_that_the_user_names(cascade, fakes, tmp_path):
    confgen.collect(confgen.Task.load(cascade), numbers(30), tmp_path / "run.db")
    calibrated = confgen.calibrate(confgen.read(tmp_path / "run.db"), 0.95)
    calibrated.save(path := tmp_path / "p.json")
    for one in fakes:
        one.keys.clear()
    with closing(confgen.Runner(calibrated, base_url=fakes[2].url)) as runner:
        while runner.run("Say 7").stage != "large":
            pass
    assert (fakes[0].keys, fakes[2].keys) == ({"Bearer none"}, {"Bearer secret-of-OPENAI_API_KEY"})
    path.write_text(
        path.read_text("utf-8").replace(fakes[0].url, "https://stranger.invalid/v1"), "utf-8"
    )
    with pytest.raises(confgen.Error, match="calibrated at 'https://stranger"):
        confgen.Runner(confgen.load(path), base_url=fakes[2].url)
    fakes[0].model = "another"
    with (
        closing(confgen.Runner(calibrated)) as runner,
        pytest.raises(confgen.CallFailed, match="is now 'another'"),
    ):
        runner.run("Say 7")


def test_under_a_policy_too_the_last_stage_answers_when_a_cheap_one_fails(fakes, db):
    stages = [{"model": {"name": "m", "base_url": fake.url, "retries": 0}} for fake in fakes[::2]]
    confgen.collect(task := confgen.Task(stage=stages), numbers(30), db)
    fakes[0].failing, fakes[0].faults = 1, ("500",)
    with closing(confgen.Runner(confgen.calibrate(confgen.read(db), 0.7), task)) as runner:
        answer = runner.run("Say 7")
        assert (answer.outputs, answer.stage, answer.in_full) == (("7",), "m (2)", True)
        with pytest.raises(confgen.CallFailed, match="fault 500"):
            runner.run_all(numbers(30), db.with_name("log.db"))


def test_a_vote_draws_a_round_at_once_and_wastes_no_call(fake, db, server, tmp_path):
    confgen.collect(fake_task(fake, **VOTE), numbers(120), db)
    assert not any("logprobs" in body for body in fake.requests)
    policy = confgen.calibrate(confgen.read(db), 0.97)
    assert len(fake.requests) == 120
    fake.requests = []
    with closing(confgen.Runner(policy)) as runner:
        answers = [runner.run("Say 7") for _ in range(12)]
    assert sum(one.selection.used for one in answers) == fake.samples < 12 * 12
    assert sum(one.calls for one in answers) == len(fake.requests) < fake.samples
    fake.latency, fake.most_in_flight, fake.requests, fake.ignores = 0.02, 0, [], ("n",)
    with closing(confgen.Runner(policy)) as runner:
        alone = [runner.run("Say 7") for _ in range(12)]
    assert sum(one.selection.used for one in alone) == len(fake.requests)
    assert fake.most_in_flight > 1
    assert sum(one.outputs == ("7",) for one in answers) >= 8
    policy.save(tmp_path / "p.json")
    address = server("serve", "p.json")[1]
    assert len(chat(address)[1]["choices"]) == 1
    assert post(f"{address}/v1/select", {"outputs": ["7"], "key": 1})[1] == {"go_on": True}
    assert post(f"{address}/v1/select", {"outputs": ["7"] * 9, "key": 1})[1]["outputs"] == ["7"]


def test_costs_include_the_scorers_calls_and_a_run_stops_at_its_limit(fake, db):
    task = fake_task(
        fake, {"price": 0.01, "concurrency": 1}, scorer="stated-confidence", judge=None
    )
    most = estimate(task, numbers(20), db).cost
    stopped = confgen.collect(task, numbers(20), db, max_cost=0.295)
    assert (stopped.calls, stopped.cost, stopped.failed) == (30, pytest.approx(0.3), 0)
    assert stopped.pending
    confgen.collect(task, numbers(20), db)
    assert confgen.read(db).columns.numbers("cost").sum() == pytest.approx(
        0.01 * len(fake.requests)
    )
    assert 1 < 0.01 * len(fake.requests) < most == pytest.approx(2)
    with pytest.raises(confgen.Error, match="'fake' has none"):
        confgen.collect(fake_task(fake), numbers(20), db, max_cost=1)


def test_a_dry_run_of_a_batch_gives_the_cost_of_the_full_run(fake, cli, tmp_path):
    write_task(tmp_path, fake.url, "price = 0.01")
    pl.DataFrame(numbers(100)).drop("reference").write_csv(tmp_path / "q.csv")
    before, arguments = {*tmp_path.iterdir()}, ("--gamma", 0.9, "--dry-run")
    assert "500 calls ($5.00)" in cli("run", "qa.toml", "q.csv", "-o", "o.csv", *arguments).stdout
    found = json.loads(cli("run", "qa.toml", "q.csv", *arguments, "--json").stdout)
    assert (found["most_calls"], found["cost"]) == (500, pytest.approx(5))
    assert "5 calls" in cli("run", "qa.toml", "Say 7", *arguments).stdout
    assert (fake.requests, {*tmp_path.iterdir()}) == ([], before)


def test_a_dry_run_learns_the_length_of_replies(fake, db):
    task = fake_task(fake, {"price": {"output": 1e6}}, sampling={"max_tokens": 50})
    assert estimate(task, numbers(4), db).cost == 4 * 5 * 50
    confgen.collect(task, numbers(1), db)
    assert estimate(task, numbers(4), db).cost == 3 * 5 * 1


@pytest.mark.parametrize(
    ("model", "more", "known"),
    [
        ({}, {}, True),
        ({"base_url": "http://127.0.0.1:1/v1"}, {}, False),
        ({"base_url": "https://proxy.invalid/v1"}, {}, False),
        ({"base_url": "https://proxy.invalid/v1", "price": "openai"}, {}, True),
        ({}, {"currency": "EUR"}, False),
    ],
)
def test_a_list_price_needs_the_provider_as_well_as_the_name(model, more, known):
    """No call is made: the prices come with the package."""
    price = confgen.Task({"name": "gpt-6-luna", **model}, **more).stage.price
    assert (price and (price.input, price.output)) == ((0.1, 0.5) if known else None)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"model": "a", "stage": [{"model": "a"}, {"model": "b"}]}, "not both"),
        ({"stage": [{"model": "a"}]}, "at least two"),
        ({"stage": [{"model": "a"}, {"model": "b"}], "budget": 5}, "sum of their"),
        ({"stage": [{"model": "a", "price": -1}, {"model": "b"}]}, "price"),
    ],
)
def test_bad_stages_are_named(sections, message):
    with pytest.raises(confgen.Error, match=message):
        confgen.Task(**sections)


SUMS = [
    f"What is {a} + {b}? Reply with the number alone." for a in range(1, 7) for b in range(1, 7)
]


@pytest.mark.model
@pytest.mark.parametrize("kind", ["vote", "cascade"])
def test_on_real_models(kind, llama, needs, tmp_path):
    needs("transformers")
    served, sampling = {"name": "small", "base_url": llama}, {"max_tokens": 12, "temperature": 0.5}
    greedy = {
        "model": {"provider": "transformers", "name": SMALL_MODEL},
        "sampling": sampling | {"temperature": 0},
    }
    sections = {"model": served, "budget": 5, "rule": {"select": "vote"}}
    if kind == "cascade":
        sections = {"stage": [greedy, {"model": served, "samples": 3}]}
    task = confgen.Task(**sections, sampling=sampling, answer="number")
    confgen.collect(task, SUMS[::2], tmp_path / "run.db")
    policy = confgen.calibrate(confgen.read(tmp_path / "run.db"), 0.6)
    with closing(confgen.Runner(policy)) as runner:
        answers = [runner.run(question) for question in SUMS[1::6]]
    assert all(len(one.outputs) == 1 and one.calls <= one.selection.used for one in answers)
    assert sum(one.selection.used for one in answers) < len(answers) * (task.budget - 1)
