"""What a call costs, and what it is compared with. The prices come with genai-prices."""

import json
from contextlib import closing

import genai_prices
import polars as pl
import pytest
from cases import fake_task, numbers
from fake_endpoint import completion

import confgen


def cost_of(fake, db, model, usage, **more):
    fake.script = lambda _: completion("7") | {"usage": usage, **more}
    task = fake_task(fake, model, budget=1, scorer="agreement")
    spent = confgen.collect(task, numbers(30), db).cost / 30
    assert confgen.read(db).columns.numbers("cost")[0] == pytest.approx(spent)
    return spent


def listed(provider, name, context=None, **usage):
    usage = genai_prices.Usage(**usage)
    found = genai_prices.calc_price(usage, name, provider_id=provider, price_context=context)
    return pytest.approx(float(found.total_price))


CACHED = {
    "prompt_tokens": 10_000,
    "completion_tokens": 1,
    "prompt_tokens_details": {"cached_tokens": 9_900},
}


def test_cached_tokens_have_their_own_rate_also_under_a_policy(fake, db):
    expected = listed(
        "openai", "gpt-6-luna", input_tokens=10_000, cache_read_tokens=9_900, output_tokens=1
    )
    assert cost_of(fake, db, {"name": "gpt-6-luna", "price": "openai"}, CACHED) == expected
    with closing(confgen.Runner(confgen.calibrate(confgen.read(db), 0.01))) as runner:
        assert runner.run("Say 7").cost == expected


def test_so_they_can_in_a_price_of_your_own(fake, db):
    price = {"input": 10, "cached": 1}
    assert cost_of(fake, db, {"price": price}, CACHED) == pytest.approx((1000 + 9900) / 1e6)


def test_a_fee_for_each_request_is_paid_once(fake, db):
    usage = {"prompt_tokens": 10, "completion_tokens": 1}
    expected = listed("perplexity", "sonar", input_tokens=10, output_tokens=1)
    assert cost_of(fake, db, {"name": "sonar", "price": "perplexity"}, usage) == expected
    assert expected.expected > 0.004


def test_thinking_that_only_the_total_shows_is_paid_for_and_meets_the_limit(fake, db, tmp_path):
    model = {"name": "gemini-3.8-flash", "price": "google", "concurrency": 1}
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 2011}
    expected = listed("google", model["name"], input_tokens=10, output_tokens=2001)
    assert cost_of(fake, db, model, usage) == expected
    task = fake_task(fake, model, scorer="agreement")
    limit = 2.5 * expected.expected
    assert confgen.collect(task, numbers(30), tmp_path / "b.db", max_cost=limit).calls == 3


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 5, "prompt_tokens_details": {"cached_tokens": 9}},
        {"prompt_tokens": 5, "completion_tokens": None, "prompt_tokens_details": None},
    ],
)
def test_a_usage_that_makes_no_sense_loses_no_reply(fake, db, usage):
    assert cost_of(fake, db, {"name": "gpt-6-luna", "price": "openai"}, usage) > 0


def long_prompts(takes):
    """1,000 tokens in and 5 out for each sample. `takes` is the most `n`, or "ignored"."""

    def script(body):
        count = 1 if takes == "ignored" else body.get("n", 1)
        if takes != "ignored" and count > takes:
            return 400, {"error": {"message": "Unsupported parameter: 'n'"}}
        usage = {"prompt_tokens": 1000, "completion_tokens": 5 * count}
        script.bill += 1000 + 5 * count
        return {"choices": completion("7")["choices"] * count, "usage": usage}

    script.bill = 0
    return script


@pytest.mark.parametrize(
    ("takes", "full"), [(20, 1100), (1, 20 * 1005), ("ignored", 20 * 1005), (4, 5100)]
)
def test_a_vote_is_set_against_the_cheapest_full_run(fake, db, takes, full):
    fake.script = long_prompts(takes)
    price = {"input": 1e6, "output": 1e6}
    task = fake_task(fake, {"price": price}, budget=20, judge=None)
    for _ in range(2):
        figures = confgen.run_all(task, numbers(100), db, gamma=0.9).figures
        assert figures["cost"] == pytest.approx(fake.script.bill)
        assert figures["full_cost"] == pytest.approx(100 * full, rel=0.03 * (takes == 4) + 1e-9)
    if takes == 20:
        assert len(fake.requests) == 100
    assert sum(body.get("n", 1) > 4 for body in fake.requests) < (100 if takes == 20 else 10)


def test_a_batch_that_cannot_beat_one_request_makes_that_request(fake, db):
    def script(body):
        reply = long_prompts(20)(body)
        reply["choices"] = [
            completion(fake.luck.choice("778"))["choices"][0] for _ in reply["choices"]
        ]
        return reply

    fake.script = script
    task = fake_task(fake, {"price": {"input": 1, "output": 1}}, budget=20, judge=None)
    figures = confgen.run_all(task, numbers(300), db, gamma=0.98).figures
    assert figures["cost"] <= figures["full_cost"] * 1.02
    assert figures["promise"].startswith("Every row")


def test_a_collected_vote_knows_what_its_prompt_costs(fake, cli, tmp_path):
    fake.script = long_prompts(20)
    model = f'name = "m"\nbase_url = "{fake.url}"\nprice = {{input = 1000, output = 1000}}'
    (tmp_path / "t.toml").write_text(f'budget = 20\nrule.select = "vote"\n[model]\n{model}')
    pl.DataFrame(numbers(60)).write_csv(tmp_path / "q.csv")
    command = "collect", "t.toml", "q.csv", "-o", "run.db", "--json"
    assert json.loads(cli(*command, "--dry-run").stdout)["most_calls"] == 20 * 60
    assert json.loads(cli(*command).stdout)["cost"] == pytest.approx(60 * 1.1)
    assert "against $1,100 for the full run" in cli("calibrate", "run.db", "--gamma", 0.9).stdout


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_a_limit_holds_where_the_server_counts_no_tokens(fake, cli, tmp_path, usage):
    reply = completion("word " * 80)["choices"]
    fake.script = lambda body: {"choices": reply * body.get("n", 1), "usage": usage}
    model = f'name = "m"\nbase_url = "{fake.url}"\nprice = {{input = 1000, output = 10000}}'
    (tmp_path / "t.toml").write_text(f"budget = 3\n[model]\nconcurrency = 1\n{model}")
    pl.DataFrame(numbers(15)).write_csv(tmp_path / "q.csv")
    command = "run", "t.toml", "q.csv", "--gamma", 0.8, "-o", "out.csv"
    done = cli(*command, "--max-cost", 5)
    assert 5 <= fake.samples <= 7  # Each costs about $1.
    assert "$0" not in done.stdout
    assert " 0 tokens" not in done.stdout
    for _ in range(2):
        done = cli(*command)
        assert done.stderr.count("estimated") == 1
        assert "`price`" not in done.stdout


def test_and_where_a_function_counts_none(db, caplog):
    model = {"function": lambda _: "word " * 80, "price": {"output": 10_000}}
    task = confgen.Task(model, scorer="agreement")
    assert confgen.collect(task, numbers(9), db, max_cost=2.5).calls == 3
    assert "estimated" in caplog.text
