"""A gateway that calibrates itself, with real clients.

With `passthrough`, what clients see is tested in test_relay.py.
"""

import asyncio
import json
import signal
import sqlite3
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import fake_provider
import openai
import pytest
from cases import chat, post
from conftest import excerpt
from fake_endpoint import completion
from fake_provider import CHAT, Reply, Request

import confgen

PASSING = "prompt.passthrough = true"
OWN_PROMPT = 'prompt.user = "Q: {input}"'


def scripted(body):
    """It uses a tool if it has one. Ids vary."""
    last = body["messages"][-1]["content"]
    if "too long" in last:
        message = "This model's maximum context length is 8 tokens."
        return 400, {"error": {"message": message, "code": "context_length_exceeded"}}
    reply = Reply(None, [("add", {"a": 2})]) if body.get("tools") else Reply(f"It is {last}")
    return fake_provider.chat(Request(CHAT, {}, body), [reply] * body.get("n", 1), uuid4().hex)


@pytest.fixture
def gateway(fake, server, tmp_path):
    def start(*arguments, task=PASSING, model=""):
        (tmp_path / "task.toml").write_text(
            f'budget = 5\n{task}\n[model]\nname = "fake"\nbase_url = "{fake.url}"\n{model}'
        )
        return server("serve", "task.toml", "--gamma", 0.9, "--store", "live.db", *arguments)

    return start


def get(address, path="status"):
    with urllib.request.urlopen(f"{address}/{path}") as response:
        return json.load(response)["processes"] if path == "status" else response.read().decode()


def until_saving(address, **more):
    assert not all(chat(address, **more)[1]["confgen"]["in_full"] for _ in range(500))


def test_the_openai_client_and_a_task_with_its_own_prompt(gateway, fake):
    tools = 'sampling.tools = [{type = "function", function.name = "add"}]'
    fake.script, address = scripted, gateway(task=f"{OWN_PROMPT}\n{tools}")[1]
    ask = {"model": "fake", "messages": [{"role": "user", "content": "2?"}]}
    with openai.OpenAI(base_url=f"{address}/v1", api_key="any") as client:
        client.chat.completions.create(**ask)
        # Not later, when it may be a check: if its full run fails, the early answer is tried.
        before = len(fake.requests)
        with pytest.raises(openai.BadRequestError, match="maximum context") as caught:
            client.responses.create(model="fake", input="too long")
        assert (caught.value.code, len(fake.requests) - before) == ("context_length_exceeded", 1)
        fake.requests.clear()
        for _ in range(2):  # While it is learning, and while it is saving.
            (choice,) = client.chat.completions.create(**ask).choices
            with client.chat.completions.stream(**ask) as stream:
                (streamed,) = stream.get_final_completion().choices
            with client.responses.stream(model="fake", input="2?") as stream:
                (called,) = stream.get_final_response().output
            calls = [one.message.tool_calls[0].function for one in (choice, streamed)]
            assert {(one.name, one.arguments) for one in (*calls, called)} == {("add", '{"a": 2}')}
            assert choice.finish_reason == streamed.finish_reason == "tool_calls"
            assert {body["messages"][0]["content"] for body in fake.requests} == {"Q: 2?"}
            until_saving(address, **ask)
        assert len(get(address)) == 1
        (model,) = client.models.list()
        assert (model.id, "at least 90%" in model.confgen["promise"]) == ("fake", True)
    before = len(fake.requests)
    for bad in (
        {"input": "x", "model": "other"},
        {"input": "x", "previous_response_id": "resp_1"},
        {"input": "x", "tools": [{"type": "web_search"}]},
        {"input": [{"role": "user"}]},
        {"input": [3]},
        {"input": "x", "temperature": "hot"},
        {"input": "x", "top_logprobs": 3},
        {},
    ):
        assert post(f"{address}/v1/responses", bad)[0] == 400, bad
    assert len(fake.requests) == before


@pytest.mark.parametrize("responses", [False, True])
def test_langchain(gateway, fake, needs, responses):
    needs("langchain_openai")
    from langchain_openai import ChatOpenAI

    fake.script, url = scripted, f"{gateway(task=OWN_PROMPT)[1]}/v1"
    model = ChatOpenAI(model="fake", base_url=url, api_key="any", use_responses_api=responses)
    streamed = "".join(one.text for one in model.stream("so"))
    assert model.invoke("so").text == streamed == "It is Q: so"
    model.root_client.close()


@pytest.mark.parametrize("name", ["openai:fake", "openai-chat:fake", "anthropic:fake"])
def test_pydantic_ai(gateway, fake, needs, monkeypatch, name):
    needs("pydantic_ai", "anthropic")
    from pydantic_ai import Agent

    async def talk():
        async with Agent(name) as agent:
            assert (await agent.run("so")).output == "It is Q: so"
            async with agent.run_stream("so") as stream:
                assert await stream.get_output() == "It is Q: so"

    fake.script, address = scripted, gateway(task=OWN_PROMPT)[1]
    for maker, url in {"OPENAI": f"{address}/v1", "ANTHROPIC": address}.items():
        monkeypatch.setenv(f"{maker}_BASE_URL", url)
        monkeypatch.setenv(f"{maker}_API_KEY", "any")
    asyncio.run(talk())


def test_parameters_that_change_nothing_are_accepted(gateway, fake):
    fake.script, address = scripted, gateway(task="sampling.max_tokens = 9")[1]
    neutral = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0.0, "logit_bias": {}}
    neutral |= {"safety_identifier": "u", "max_completion_tokens": 9, "store": True}
    assert chat(address, **neutral)[0] == 200
    assert set(fake.requests[-1]) == {"model", "messages", "max_tokens", "n"}
    assert post(f"{address}/v1/responses", {"input": "x", "max_output_tokens": 9})[0] == 200
    for name in ("top_p", "presence_penalty", "max_completion_tokens"):
        assert chat(address, **{name: 0.5})[1]["error"]["param"] == name
    assert chat(address, messages=[{"role": "user", "content": "too long"}])[0] == 400


def test_it_survives_a_kill_keeps_no_text_and_exports_its_policy(gateway, fake, cli, tmp_path):
    process, address = gateway(task="", model="price = 0.01")
    secret = [{"role": "user", "content": "Say 31415926"}]
    until_saving(address, messages=secret)
    with ThreadPoolExecutor(8) as pool:
        assert {one[0] for one in pool.map(lambda _: chat(address), range(150))} == {200}
    time.sleep(0.3)
    (before,) = get(address)
    assert before["calls"] == fake.samples < before["full_calls"] == 5 * before["requests"]
    assert before["cost_saved"] == pytest.approx(0.01 * before["calls_saved"])
    assert f'confgen_calls_total{{process="{before["id"]}"}} {before["calls"]}' in get(
        address, "metrics"
    )
    cli("export", "live.db", "--policy", "-o", "p.json")
    assert confgen.load(tmp_path / "p.json").n == 49
    assert cli("run", "p.json", "Say 7").stderr.startswith(("Picked 1 of", "No answer"))
    process.kill()
    process.wait()
    assert not any(b"31415926" in file.read_bytes() for file in tmp_path.glob("live.db*"))
    process, address = gateway("--keep-text", task="", model="price = 0.01")
    (after,) = get(address)
    changed = {name for name in before if after[name] != before[name]}
    assert changed - {"answers"} == {"promise", "events", "latest_events", "history"}
    assert after["promise"] == before["promise"].replace("of 100", "of 200")
    assert after["history"][:-1] == before["history"][:-1]
    while not chat(address, messages=secret)[1]["confgen"]["in_full"]:
        pass
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    assert [file.name for file in tmp_path.glob("live.db*")] == ["live.db"]
    cli("export", "live.db", "-o", "runs.csv")
    assert "Say 31415926" in (tmp_path / "runs.csv").read_text("utf-8")


def test_a_full_run_that_stands_for_no_others_ends_when_its_client_leaves(gateway, fake):
    fake.latency, address = 60, gateway()[1]
    client = openai.OpenAI(base_url=f"{address}/v1", api_key="any", max_retries=0, timeout=0.5)
    with client, pytest.raises(openai.APITimeoutError):
        client.chat.completions.create(model="fake", messages=[{"role": "user", "content": "1"}])
    deadline = time.monotonic() + 20
    while fake.in_flight or [one["requests"] for one in get(address)] != [1]:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    (status,) = get(address)
    assert (status["in_full"], status["unanswered"], len(fake.requests)) == (0, 1, 1)


def test_a_clients_seed_is_passed_on_but_repeats_no_sample(gateway, fake):
    fake.script, address = lambda _: completion("It is"), gateway()[1]
    assert chat(address, seed=7)[0] == 200
    seeds = [body["seed"] for body in fake.requests]
    assert seeds[0] == 7
    assert len(set(seeds)) == len(seeds) > 1


def test_with_its_own_prompt_a_reply_that_was_cut_off_says_so(gateway, fake):
    fake.script, address = lambda _: completion("It i", "length"), gateway(task="")[1]
    assert chat(address)[1]["choices"][0]["finish_reason"] == "length"
    assert post(f"{address}/v1/responses", {"input": "x"})[1]["status"] == "incomplete"


def test_no_request_waits_for_a_store_that_is_locked(gateway, fake, tmp_path):
    process, address = gateway()
    with closing(sqlite3.connect(tmp_path / "live.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        # A request that waited for the lock would never let it go.
        assert {chat(address)[0] for _ in range(20)} == {200}
        assert "ok" in get(address, "health")
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    assert get(gateway()[1])[0]["requests"] == 20


def test_the_example_in_the_docs(fake, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
    fake.script = scripted
    (tmp_path / "task.toml").write_text(excerpt("docs/gateway.md"))
    address = server("serve", "task.toml", "--gamma", 0.98, "--store", "live.db")[1]
    assert chat(address, model="gpt-6-sol")[1]["choices"][0]["message"]["content"] == "It is Say 7"
