"""Replies as providers really send them, from an endpoint that stands in for each."""

import asyncio
import json
import math

import openai
import pytest
from cases import fake_task, numbers, policy_of
from conftest import ROOT
from fake_endpoint import Fake, completion

import confgen
from confgen.models.settings import ModelSettings

TOOLS = [{"type": "function", "function": {"name": "say", "parameters": {"type": "object"}}}]


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        ({"error": {"message": "Upstream fell over", "code": 502}}, "Upstream fell over"),
        ({"choices": [{"message": {"content": "Par"}, "error": {"message": "Lost"}}]}, "Lost"),
        (completion("Par", "error"), "broken off: error"),
        (completion("Par", "abort"), "broken off: abort"),
        (completion("Par", "insufficient_system_resource"), "insufficient_system_resource"),
        ({"choices": []}, "no choices"),
    ],
)
def test_a_generation_that_broke_off_is_tried_again_and_never_stored(fake, db, broken, message):
    task = fake_task(fake, {"retries": 1}, budget=1)
    fake.script = lambda _: len(fake.requests) < 4 and broken
    with pytest.raises(confgen.CallFailed, match=message):
        confgen.collect(task, numbers(1), db)
    confgen.collect(task, numbers(1), db)
    assert len(fake.requests) == 4
    assert b"Par" not in db.read_bytes()
    line = {"custom_id": "a", "response": {"body": broken}}
    (path := db.with_name("batch.jsonl")).write_text(json.dumps(line))
    with pytest.raises(confgen.Error, match=message):
        confgen.read(path)


@pytest.mark.parametrize(
    "refusal",
    [
        completion(None, refusal="No."),
        completion("Par", "content_filter"),
        completion("Par", "refusal"),
        {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
        (400, {"error": {"code": "invalid_prompt"}}),
        (400, {"error": {"code": "content_filter"}}),
        (400, {"error": {"message": "Content Exists Risk"}}),
        (403, {"error": {"code": 403, "message": "Your input was flagged", "metadata": {}}}),
        {"error": {"code": 403, "message": "This model requires moderation"}},
    ],
)
def test_a_refusal_is_an_item(fake, db, refusal):
    fake.script = lambda body: body["messages"][0]["content"] == "Say 0" and refusal
    confgen.collect(fake_task(fake, {"retries": 3}), numbers(4), db)
    data = confgen.read(db)
    assert len(fake.requests) == 20
    assert set(data.columns.values("ended")[:5]) == {"refusal"}
    assert (data.scores[0], data.labels[0]) == (-1000, 0)


def thinker(style):
    """It reasons for 200 tokens, and takes only what the strictest provider does."""

    def script(body):
        limit = body.get("max_completion_tokens", 9999)
        if "max_tokens" in body or body.get("temperature", 1) != 1 or limit < 16:
            return 400, {"error": {"code": "unsupported_parameter"}}
        if body.get("top_logprobs", 0) > 5:
            return 400, {"error": {"message": "top_logprobs is at most 5"}}
        if limit < 200:
            return completion(None, "length")
        asked = body["messages"][-1]["content"]
        text = "Yes" if "Yes or No" in asked else "80%" if "percentage" in asked else asked[4:]
        top = [("Yes", math.log(0.8)), ("Yes", math.log(0.1)), ("No", math.log(0.1))]
        thought = [("No", -9, ("No", 0)), ("</think>", -9), ("\n\n", -9)]
        tokens = [*thought * (style != "hidden"), (text, -0.5, *top), ("", -0.25)]
        if style == "inline":
            return completion(f"No</think>\n\n{text}", tokens=tokens)
        tokens = [one for one in tokens if style != "untagged" or one[0] != "</think>"]
        return completion(text, tokens=tokens, reasoning_content="No")

    return script


@pytest.mark.parametrize("style", ["inline", "apart", "untagged", "hidden"])
@pytest.mark.parametrize("sampling", [{}, {"max_completion_tokens": 500, "temperature": 1}])
def test_a_reasoning_model_generates_scores_and_judges(fake, db, style, sampling):
    fake.script = thinker(style)
    own = {"name": "model", "model": {"name": "judge", "base_url": fake.url}}
    for scorer, score, judge in [
        ("likelihood", -0.75, "model"),
        ("mean-likelihood", -0.375, own),
        ("self-assessment", 0.9, own),
        ("stated-confidence", 0.8, own),
    ]:
        task = fake_task(fake, sampling=sampling, budget=1, scorer=scorer, judge=judge)
        confgen.collect(task, numbers(1), db)
        data = confgen.read(db)
        assert (data.scores[0], data.labels[0]) == (pytest.approx(score), 1)
    assert len(fake.requests) == 5


def test_reasoning_that_only_the_usage_shows_is_counted(fake, db):
    reply = completion("0", tokens=[("0", -0.5)], reasoning_content="Hm")
    fake.script = lambda _: reply | {"usage": {"completion_tokens": 60}}
    assert confgen.collect(fake_task(fake, scorer="mean-likelihood"), numbers(1), db).tokens == 300
    assert confgen.read(db).scores[0] == -0.5


def test_follow_ups_inherit_no_tools_or_format_and_their_own_settings_are_sent(fake, db):
    shaped = {"tools": TOOLS, "tool_choice": "required", "response_format": {"type": "json_object"}}
    sampling = {"max_tokens": 900, "stop": ["\n"], "reasoning_effort": "low"}
    calls = iter(range(9))

    def script(body):
        call = {"id": str(next(calls)), "function": {"name": "say", "arguments": '{"it": 0}'}}
        return "tools" in body and completion(None, "tool_calls", tool_calls=[call])

    fake.script, own = script, {"temperature": 0.3, "max_tokens": 77}
    task = fake_task(
        fake,
        sampling=sampling | shaped | {"extra": {"guided_regex": "a", "top_k": 3}},
        budget=1,
        scorer="stated-confidence",
        judge={"name": "model", "sampling": own},
    )
    confgen.collect(task, numbers(1), db)
    asked, scored, judged = (
        {k: v for k, v in body.items() if k not in ("model", "messages")} for body in fake.requests
    )
    assert asked == sampling | shaped | {"guided_regex": "a", "top_k": 3}
    assert scored == {"max_tokens": 16, "reasoning_effort": "low", "top_k": 3}
    assert judged == own
    output = json.loads(confgen.read(db).columns.values("output")[0])
    assert output["tool_calls"][0]["function"]["name"] == "say"


@pytest.mark.parametrize("name", ["answer-set", "claims", "vote", "cascade"])
def test_the_examples_send_what_their_model_accepts(name, fake, db, cli, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
    files = (ROOT / "examples" / file for file in (f"{name}.toml", "questions.csv"))
    cli("collect", *files, "-o", db, "--max-calls", 1)
    (body,) = fake.requests
    assert (body["reasoning_effort"], "max_tokens" in body) == ("none", False)


def test_an_azure_address_is_pointed_to_the_form_that_works():
    """Only the settings are made, so nothing is called."""
    host = "https://example.openai.azure.com"
    assert ModelSettings(name="m", base_url=f"{host}/openai/v1/")
    for path in ("", "/openai/deployments/m?api-version=1"):
        with pytest.raises(ValueError, match=f"{host}/openai/v1/"):
            ModelSettings(name="m", base_url=host + path)


def test_a_runner_works_in_one_event_loop_after_another(fake, db):
    runner = confgen.Runner(policy_of(fake_task(fake), db))

    async def many():
        return await asyncio.gather(*(runner.arun(f"Say {k}") for k in range(30)))

    answers = [*asyncio.run(many()), runner.run("Say 1"), *asyncio.run(many())]
    runner.close()
    assert sum(one.calls for one in answers) == len(fake.requests) - 150


def test_a_users_function_runs_on_the_loop_that_awaits_it(fake, tmp_path):
    async def program():
        async with openai.AsyncOpenAI(base_url=fake.url, api_key="none", max_retries=0) as client:
            own = asyncio.get_running_loop()

            async def model(messages):
                assert asyncio.get_running_loop() is own
                reply = await client.chat.completions.create(model="fake", messages=messages)
                return reply.choices[0].message.content

            task = confgen.Task({"function": model, "concurrency": 4}, scorer="agreement", budget=1)
            return await confgen.acollect(task, numbers(60), tmp_path / f"{len(fake.requests)}.db")

    assert [asyncio.run(program()).calls for _ in range(2)] == [60, 60]
    assert len(fake.requests) == 120


@pytest.mark.parametrize("own_key", [None, "CHEAP_KEY"])
def test_openais_headers_go_only_where_its_key_does(fake, db, monkeypatch, own_key):
    private = {"OPENAI_ORG_ID": "org-private", "OPENAI_PROJECT_ID": "proj-private"}
    private |= {"OPENAI_CUSTOM_HEADERS": "X-Proxy: private\nAuthorization: Bearer private"}
    for name, value in (private | {"OPENAI_API_KEY": "private", "CHEAP_KEY": "cheap"}).items():
        monkeypatch.setenv(name, value)
    with Fake().running() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
        cheap = {"name": "cheap", "base_url": other.url, "api_key_env": own_key}
        confgen.collect(confgen.Task(stage=[{"model": cheap}, {"model": "large"}]), ["Say 1"], db)
    assert "private" not in str(other.headers)
    assert other.keys == {"Bearer cheap" if own_key else "Bearer none"}
    assert {"org-private", "proj-private", "private"} <= set(fake.headers.values())
