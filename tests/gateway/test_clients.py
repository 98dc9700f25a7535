"""A gateway that calibrates itself, with real clients, each on its defaults, and a real browser."""

import asyncio
import json
import signal
import sqlite3
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import openai
import pydantic
import pytest
from cases import chat, post
from conftest import excerpt
from fake_endpoint import completion

import confgen

PASSING = "prompt.passthrough = true"
ADD = {
    "name": "add",
    "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}},
}
CALL = {"type": "function", "extra_content": {"signature": "kept"}}


class City(pydantic.BaseModel):
    name: str
    size: int


def scripted(body):
    """It uses a tool if it has one that it has not used. Ids and the order of keys vary."""
    unique, last = uuid4(), body["messages"][-1]
    city = json.dumps(dict([("name", "Paris"), ("size", 2)][:: (-1) ** (unique.int % 2)]))
    if "too long" in str(last):
        return 400, {"error": {"message": "This model's maximum context length is 8 tokens."}}
    if body["model"] == "none":
        return 404, {"error": {"message": "No such model.", "code": "model_not_found"}}
    if body.get("tools") and last["role"] != "tool":
        name = body["tools"][0]["function"]["name"]
        function = {"name": name, "arguments": '{"a": 2}' if name == "add" else city}
        call = CALL | {"id": f"call_{unique.hex}", "function": function}
        return completion(None, "tool_calls", tool_calls=[call])
    return completion(city if "response_format" in body else f"It is {last['content']}"[:40])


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


def test_the_openai_client(gateway, fake):
    fake.script, address = scripted, gateway()[1]
    ask = {"model": "large", "messages": [{"role": "user", "content": "2?"}]}
    tools, flat = [{"type": "function", "function": ADD}], [{"type": "function", **ADD}]
    until_saving(address, **ask, tools=tools)
    with openai.OpenAI(base_url=f"{address}/v1", api_key="any") as client:
        reply = client.chat.completions.create(**ask, tools=tools)
        ((call,),) = (choice.message.tool_calls for choice in reply.choices)
        assert (call.function.arguments, call.extra_content) == ('{"a": 2}', CALL["extra_content"])
        assert (reply.choices[0].finish_reason, reply.model) == ("tool_calls", "large")
        assert fake.requests[-1] == ask | {"tools": tools}
        chunk, _ = client.chat.completions.create(**ask, tools=tools, stream=True)
        assert chunk.choices[0].delta.tool_calls[0].index == 0
        with client.responses.stream(model="large", input="2?", tools=flat) as stream:
            (called,) = stream.get_final_response().output
        assert fake.requests[-1] == ask | {"tools": tools}
        assert len(get(address)) == 1
        result = {"type": "function_call_output", "call_id": called.call_id, "output": "4"}
        turns = [*ask["messages"], called.model_dump(exclude={"parsed_arguments"}), result]
        assert (
            client.responses.create(model="large", input=turns, tools=flat).output_text == "It is 4"
        )
        assert fake.requests[-1]["messages"][1]["tool_calls"][0]["id"] == called.call_id

        city, before = City(name="Paris", size=2), len(fake.requests)
        assert (
            client.chat.completions.parse(**ask, response_format=City).choices[0].message.parsed
            == city
        )
        assert len(fake.requests) - before == 5
        with client.responses.stream(model="large", input="2?", text_format=City) as stream:
            deltas = [one.delta for one in stream if one.type == "response.output_text.delta"]
            assert (
                stream.get_final_response().output_parsed == City(**json.loads(deltas[0])) == city
            )
        assert {one["name"] for one in get(address)} == {"large, tools: add", "large, format: City"}

        before = len(fake.requests)
        with pytest.raises(openai.BadRequestError, match="maximum context") as caught:
            client.responses.create(model="other", input="too long")
        assert (caught.value.code, len(fake.requests) - before) == ("context_length_exceeded", 1)
        with pytest.raises(openai.NotFoundError, match="No such model"):
            client.responses.create(model="none", input="2?")
    for bad in (
        {"input": "x", "previous_response_id": "resp_1"},
        {"input": "x", "tools": [{"type": "web_search"}]},
        {"input": [{"role": "user"}]},
        {"input": [3]},
        {"input": "x", "temperature": "hot"},
        {"input": "x", "top_logprobs": 3},
        {},
    ):
        assert post(f"{address}/v1/responses", bad)[0] == 400, bad


@pytest.mark.parametrize("responses", [False, True])
def test_langchain(gateway, fake, needs, responses):
    needs("langchain_openai")
    from langchain_openai import ChatOpenAI

    def add(a: int) -> int:
        """Add."""

    fake.script, more = scripted, {"use_responses_api": True} if responses else {}
    model = ChatOpenAI(model="large", base_url=f"{gateway()[1]}/v1", api_key="any", **more)
    assert model.invoke("so").text == "".join(one.text for one in model.stream("so")) == "It is so"
    first, *others = model.bind_tools([add]).stream("2?")
    for reply in (model.bind_tools([add]).invoke("2?"), sum(others, first)):
        assert [(call["name"], call["args"]) for call in reply.tool_calls] == [("add", {"a": 2})]
    assert model.with_structured_output(City).invoke("?") == City(name="Paris", size=2)
    model.root_client.close()


@pytest.mark.parametrize("name", ["openai:large", "openai-chat:large"])
def test_pydantic_ai(gateway, fake, needs, monkeypatch, name):
    needs("pydantic_ai")
    from pydantic_ai import Agent

    def add(a: int) -> int:
        return a + 2

    async def talk():
        async with Agent(name, instructions="Be brief.", tools=[add]) as agent:
            assert (await agent.run("2?")).output == "It is 4"
            async with agent.run_stream("2?") as stream:
                assert await stream.get_output() == "It is 4"
        async with Agent(name, output_type=City) as agent:
            assert (await agent.run("?")).output == City(name="Paris", size=2)

    fake.script = scripted
    monkeypatch.setenv("OPENAI_BASE_URL", f"{gateway()[1]}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "any")
    asyncio.run(talk())


def test_parameters_that_change_nothing_are_accepted(gateway, fake):
    fake.script, address = scripted, gateway(task="sampling.max_tokens = 9")[1]
    neutral = {"top_p": 1, "frequency_penalty": 0, "presence_penalty": 0.0, "logit_bias": {}}
    neutral |= {"safety_identifier": "u", "max_completion_tokens": 9, "store": True}
    assert chat(address, **neutral)[0] == 200
    assert set(fake.requests[-1]) == {"model", "messages", "max_tokens"}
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


def test_a_full_run_goes_on_when_its_client_leaves(gateway, fake):
    fake.latency, address = 0.3, gateway()[1]
    client = openai.OpenAI(base_url=f"{address}/v1", api_key="any", max_retries=0, timeout=0.1)
    with client, pytest.raises(openai.APITimeoutError):
        client.responses.create(model="fake", input="Say 1")
    deadline = time.monotonic() + 20
    while [one["requests"] for one in get(address)] != [1]:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    (status,) = get(address)
    assert (status["in_full"], status["unanswered"]) == (1, 0)
    assert status["calls"] == fake.samples >= 3


def test_a_clients_seed_is_not_passed_on_and_a_reply_that_was_cut_off_says_so(gateway, fake):
    fake.script, address = lambda _: completion("It i", "length"), gateway()[1]
    assert chat(address, seed=7)[1]["choices"][0]["finish_reason"] == "length"
    assert not any("seed" in body for body in fake.requests)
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


def test_the_status_page(gateway, browser):
    address, markup = gateway(model="price = 0.01")[1], "<img src=x onerror=alert(1)>"
    until_saving(address)
    for _ in range(120):
        chat(address)
    chat(address, model=markup)
    with browser.new_page(viewport={"width": 380, "height": 700}) as page:
        loaded = []
        page.on("request", lambda request: loaded.append(request.url))
        page.goto(address)
        page.wait_for_selector("svg .curve")
        assert page.locator(".state").all_inner_texts() == ["saving", "learning"]
        assert page.locator("h1").last.inner_text().startswith(markup)
        assert "allowance of 100" in page.inner_text(".promise")
        assert "% to 100.0%, from" in page.inner_text("main")
        assert "in place of $" in page.inner_text("main")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        assert all(url.startswith(address) for url in loaded)


def test_the_status_needs_the_token(gateway, browser, monkeypatch):
    monkeypatch.setenv("CONFGEN_TOKEN", "a-long-secret-token")
    address = gateway(task="")[1]
    with browser.new_page() as page:
        assert {page.request.get(f"{address}/{one}").status for one in ("status", "metrics")} == {
            401
        }
        page.goto(address)
        page.wait_for_selector("text=Add #token")
        page.goto(f"{address}/#token=a-long-secret-token")
        page.wait_for_selector("text=The first plan takes 49 full runs")


def test_the_example_in_the_docs(fake, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
    fake.script = scripted
    (tmp_path / "task.toml").write_text(excerpt("docs/self-calibrating.md"))
    address = server("serve", "task.toml", "--gamma", 0.98, "--store", "live.db")[1]
    assert chat(address, model="gpt-6-sol")[1]["choices"][0]["message"]["content"] == "It is Say 7"
