"""Each request goes straight to a provider and through the gateway, and the results must match."""

import asyncio
import itertools
import json
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache

import httpx2
import openai
import pytest
from aiohttp import ClientSession, web
from fake_provider import (
    CHAT,
    MESSAGES,
    RESPONSES,
    SERIAL,
    Provider,
    Reply,
    Request,
    failure,
    is_delta,
)

VOTE = 'budget = 5\nprompt.passthrough = true\nmodel.name = "large"\n'
CASCADE = """prompt.passthrough = true
[[stage]]
model = { name = "small", price = { input = 0.1, output = 0.4 } }
[[stage]]
model = { name = "large", price = { input = 10, output = 40 } }
"""
ROUTES = {"last": (CASCADE, 0.999), "cheap": (CASCADE, 0.8), "vote": (VOTE, 0.999)}
"""Who answers, with the task and the γ at which they do."""

PER_HOP = {"connection", "keep-alive", "content-length", "transfer-encoding", "date", "server"}
PER_HOP |= {"host", "accept-encoding"}
KEYS = {"authorization", "x-api-key"}
USAGE = {"usage", "usage_metadata", "token_usage"}
SCORING = {"logprobs", "top_logprobs", "include", "stream_options", "n"}
CLIENT_HEADERS = {"x-trace-id": "t1", "anthropic-version": "2026-10-21", "anthropic-beta": "b1"}
QUESTIONS = (f"Question {number:06}" for number in itertools.count())

SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
TOOLS = {
    CHAT: [{"type": "function", "function": {"name": "add", "parameters": SCHEMA}}],
    RESPONSES: [{"type": "function", "name": "add", "parameters": SCHEMA}],
    MESSAGES: [{"name": "add", "input_schema": SCHEMA}],
}
TOKENS = {"input_tokens": 100, "cached_tokens": 60, "output_tokens": 9, "reasoning_tokens": 4}
REPLIES = {
    "text": Reply("    return «a» + b\n", reasoning="Think first.", **TOKENS),
    "tools": Reply(None, [("add", {"a": 2}), ("add", {"a": 3})], reasoning="Add them.", **TOKENS),
    "refusal": Reply(None, refusal="I will not."),
    "cut off": Reply("It i", ended="length"),
    "all spent on reasoning": Reply("", reasoning="Let me", ended="length"),
    "filtered": Reply(None, ended="content_filter"),
}

protocols = pytest.mark.parametrize("path", TOOLS, ids=["chat", "responses", "messages"])
both_forms = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def routes(*names):
    return pytest.mark.parametrize("route", names or ROUTES, indirect=True)


@contextmanager
def serving(folder, task, gamma, upstream):
    """A client of a new gateway, whose stages all call `upstream`."""
    (folder / "task.toml").write_text(task)
    serve = f"-m confgen serve task.toml --gamma {gamma} --store live.db --port 0"
    env = os.environ | {"OPENAI_BASE_URL": upstream, "OPENAI_API_KEY": "gateway-key"}
    env |= {"ANTHROPIC_BASE_URL": upstream.removesuffix("/v1"), "ANTHROPIC_API_KEY": "gateway-key"}
    with subprocess.Popen(
        [sys.executable, *serve.split()], cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            address = re.search(r"http://[\d.:]+", process.stdout.readline())[0]
            with client_of(address) as client:
                yield client
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def client_of(url):
    headers = CLIENT_HEADERS | {"authorization": "Bearer client-key"}
    return httpx2.Client(base_url=url.removesuffix("/v1"), headers=headers, timeout=30)


def address(client, suffix=""):
    return str(client.base_url).rstrip("/") + suffix


def asking(path, model, question, tools=False, **more):
    turns = {"input" if path == RESPONSES else "messages": [{"role": "user", "content": question}]}
    limit = {"max_tokens": 64} if path == MESSAGES else {}
    return {"model": model} | turns | limit | ({"tools": TOOLS[path]} if tools else {}) | more


def content(response):
    """A reply's JSON, or a stream's lines with their data parsed."""
    if "event-stream" not in response.headers["content-type"]:
        return response.json()
    lines = filter(None, response.text.splitlines())
    return [json.loads(line[6:]) if line.startswith("data: {") else line for line in lines]


def seen(response):
    """All that a client gets, less what the gateway may add."""
    names = [name for name, _ in response.headers.multi_items()]
    assert len(names) == len(set(names)), names
    headers = {
        name: value
        for name, value in response.headers.items()
        if name not in PER_HOP and not name.startswith("x-confgen-")
    }
    return {"status": response.status_code, "headers": headers, "body": content(response)}


def without(value, names):
    """Drop these keys at every depth."""
    if isinstance(value, dict):
        return {key: without(part, names) for key, part in value.items() if key not in names}
    return [without(part, names) for part in value] if isinstance(value, list) else value


@dataclass
class Route:
    """Two ways to the same upstream."""

    name: str
    gateway: httpx2.Client
    direct: httpx2.Client
    provider: Provider
    varying: set = field(default_factory=set)
    """The keys in which any two of the upstream's replies differ."""

    @property
    def model(self):
        return "small" if self.name == "cheap" else "large"

    def calls(self, question, model=None):
        return [
            request
            for request in self.provider.requests
            if model in (None, request.model) and question in json.dumps(request.body)
        ]

    def through(self, act):
        """Repeat `act` until this route's stage answers. Returns the question and the result."""
        for question in itertools.islice(QUESTIONS, 40):
            self.provider.requests.clear()
            result = act(self.gateway, "large", question)
            dear = self.calls(question, "large")
            if self.name != "cheap" or not dear:
                return question, result
            # The gateway learns sooner from bare requests than through a client library.
            for request in dear * 10:
                self.gateway.post(request.path, json=request.body)
        pytest.fail("The cheap stage never answered, though it always agrees with the last.")

    def plain(self, result):
        """Usage is compared only where one call makes it; `test_usage_…` has the sums."""
        result = json.loads(SERIAL.sub("serial", json.dumps(result)))
        return without(
            result, self.varying | {"confgen"} | (set() if self.name == "last" else USAGE)
        )

    def compare(self, act):
        """Check that `act(client, model, question)` gives the same on both ways, and return it."""
        question, relayed = self.through(act)
        relayed_calls = self.calls(question, self.model)
        self.provider.requests.clear()
        direct = act(self.direct, self.model, question)
        assert self.plain(relayed) == self.plain(direct)
        if not self.varying:
            self.compare_calls(relayed_calls, self.calls(question, self.model))
        return direct

    def compare_calls(self, relayed, direct):
        def shown(request):
            added = set() if self.name == "last" else SCORING if self.name == "cheap" else {"n"}
            body = {key: value for key, value in request.body.items() if key not in added}
            # Any stage may be asked for a stream's usage, where the client has not said.
            if "stream_options" not in direct[0].body and request.path == CHAT:
                assert body.pop("stream_options", None) in (None, {"include_usage": True})
            headers = {} if self.name == "cheap" else without(request.headers, PER_HOP | KEYS)
            return self.plain([request.path, request.query, body, headers])

        relayed = [shown(request) for request in relayed]
        if self.name != "last":
            relayed = [call for call, _ in itertools.groupby(relayed)]
        assert relayed == [shown(request) for request in direct]


@pytest.fixture(scope="module")
def opened():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="module")
def start(opened, tmp_path_factory):
    """Tests share one gateway for each route and upstream."""

    @cache
    def start(name, llama=None):
        provider = opened((Recorder(upstream=llama) if llama else Provider()).running())
        # Both of llama-server's stages sign as one model, so only a record tells who answered.
        upstream = llama if llama and name != "cheap" else provider.url
        gateway = opened(serving(tmp_path_factory.mktemp(name), *ROUTES[name], upstream))
        return Route(name, gateway, opened(client_of(upstream)), provider)

    return start


@pytest.fixture
def route(request, start):
    route = start(request.param)
    route.provider.script = lambda _: REPLIES["text"]
    return route


def raw(path, **more):
    def act(client, model, question):
        return seen(client.post(path, json=asking(path, model, question, **more)))

    return act


@routes()
@protocols
@both_forms
@pytest.mark.parametrize("kind", ["text", "tools"])
def test_an_answer_comes_back_as_it_was_sent(route, path, stream, kind):
    route.provider.script = lambda _: REPLIES[kind]
    own = {"store": False, "prompt_cache_key": "k1", "metadata": {"user_id": "u1"}, "top_p": 1}
    own |= {"reasoning_effort": "low", "a_field_of_next_year": [1.5, None]}
    assert route.compare(raw(path, stream=stream, tools=kind == "tools", **own))["status"] == 200


@routes("last", "vote")
@protocols
@both_forms
@pytest.mark.parametrize("kind", ["refusal", "cut off", "all spent on reasoning", "filtered"])
def test_a_reply_without_a_full_answer_comes_back_as_it_was_sent(route, path, stream, kind):
    route.provider.script = lambda _: REPLIES[kind]
    assert route.compare(raw(path, stream=stream))["status"] == 200


@routes()
@both_forms
@pytest.mark.parametrize(
    ("path", "wish"),
    [(CHAT, {"logprobs": True}), (RESPONSES, {"include": ["message.output_text.logprobs"]})],
    ids=["chat", "responses"],
)
def test_log_probabilities_that_the_client_asked_for_stay(route, stream, path, wish):
    assert '"logprob": -0.01' in json.dumps(route.compare(raw(path, stream=stream, **wish)))


@routes()
@protocols
@both_forms
@pytest.mark.parametrize("kind", ["text", "tools"])
def test_usage_sums_the_calls_to_the_model_that_answered(route, path, stream, kind):
    more = {"stream_options": {"include_usage": True}} if stream and path == CHAT else {}
    act = raw(path, stream=stream, tools=kind == "tools", **more)
    route.provider.script = lambda _: REPLIES[kind]
    question, relayed = route.through(act)
    calls = route.calls(question, route.model)
    samples = sum(call.body.get("n", 1) for call in calls)
    sums = {name: n * (samples if n < 10 else len(calls)) for name, n in TOKENS.items()}
    route.provider.script = lambda _: replace(REPLIES[kind], **sums)
    direct = act(route.direct, route.model, question)

    def usage(body):
        events = [event for event in body if isinstance(event, dict)] if stream else [body]
        return list(filter(None, (event.get("response", event).get("usage") for event in events)))

    assert usage(relayed["body"]) == usage(direct["body"]) != []


@routes()
@protocols
def test_the_headers_are_those_of_the_chosen_reply_and_the_rest_is_under_confgen(route, path):
    question, relayed = route.through(raw(path))
    assert len(set(SERIAL.findall(json.dumps(relayed)))) == 1
    assert relayed["body"]["confgen"]["calls"] >= len(route.calls(question, route.model)) > 0


def test_a_stage_elsewhere_gets_neither_the_last_stages_key_nor_the_clients_headers(tmp_path):
    with Provider().running() as cheap, Provider().running() as last:
        task = CASCADE.replace('"small",', f'"small", base_url = "{cheap.url}",')
        with serving(tmp_path, task, 0.8, last.url) as gateway:
            for path in TOOLS:
                gateway.post(path, json=asking(path, "large", "Capital of Peru?", store=False))
            wait_until(lambda: {request.path for request in cheap.requests} == set(TOOLS))
    keys = [without(call.headers, set(call.headers) - KEYS) for call in last.requests]
    assert keys == [{"authorization": "Bearer gateway-key"}] * 2 + [{"x-api-key": "gateway-key"}]
    for request in cheap.requests:
        assert not re.search("gateway-key|client-key|x-trace-id", str(request.headers))
        # The version is part of the protocol: it says how to read the body.
        if request.path == MESSAGES:
            assert request.headers["anthropic-version"] == CLIENT_HEADERS["anthropic-version"]


@routes("cheap")
@protocols
@both_forms
def test_a_cheap_reply_in_doubt_leaves_no_trace_in_the_last_stages(route, path, stream):
    def script(request):
        if request.model == "small" and "Hard" in json.dumps(request.body):
            return Reply(f"Perhaps {next(QUESTIONS)}", logprob=-9.0)
        return REPLIES["text"]

    def act(client, model, question):
        # Another tool makes it another application, whose misses slow no other test down.
        body = json.dumps(asking(path, model, question, tools=True, stream=stream))
        return seen(client.post(path, json=json.loads(body.replace('"add"', '"doubt"'))))

    route.provider.script, last = script, replace(route, name="last")
    for easy in itertools.islice(QUESTIONS, 200):
        route.provider.requests.clear()
        act(route.gateway, "large", easy)
        relayed = act(route.gateway, "large", question := f"Hard {next(QUESTIONS)}")
        tried = [call.model for call in route.calls(question)]
        if (tried[0], tried[-1]) == ("small", "large") and not route.calls(easy, "large"):
            break
    else:
        pytest.fail("No request went on from the cheap stage to the last.")
    direct = act(route.direct, "large", question)
    assert last.plain(relayed) == last.plain(direct)
    *relayed_calls, direct_call = route.calls(question, "large")
    last.compare_calls(relayed_calls, [direct_call])


def test_a_cheap_stage_that_hangs_causes_no_fault_in_the_gateway(tmp_path, capfd):
    hung = Reply(pause=threading.Event())
    provider = Provider(lambda request: hung if request.model == "small" else Reply())
    with provider.running(), serving(tmp_path, CASCADE, 0.8, provider.url) as gateway:
        replies = [raw(CHAT)(gateway, "large", f"Question {number}") for number in range(100)]
    assert {reply["body"]["model"] for reply in replies} == {"large"}
    assert "The gateway failed" not in capfd.readouterr().err


@routes("last", "vote")
@protocols
@both_forms
@pytest.mark.parametrize("status", [400, 401, 429, 500])
def test_an_error_comes_back_as_it_is_after_one_call(route, path, stream, status):
    route.provider.script = lambda _: failure(status, code="why", headers={"retry-after": "7"})
    question, relayed = route.through(raw(path, stream=stream))
    # Where there is no `n`, a vote's first samples are under way together when the fault shows.
    assert len(route.calls(question)) in ((1, 3) if route.name == "vote" and path != CHAT else (1,))
    if status != 400:
        assert len(route.calls(route.through(raw(path, stream=stream))[0])) == 1
    direct = raw(path, stream=stream)(route.direct, "large", question)
    assert (direct["status"], direct["headers"]["retry-after"]) == (status, "7")
    assert (relayed["body"], route.plain(relayed)) == (direct["body"], route.plain(direct))


@routes("last", "vote")
@protocols
def test_a_stream_that_is_sure_to_be_the_answer_arrives_before_it_has_ended(route, path):
    resume = threading.Event()
    route.provider.script = lambda _: Reply("One two three", pause=resume)
    body = asking(path, "large", next(QUESTIONS), stream=True, temperature=0)
    try:
        # A gateway that held the stream back would wait for `resume` until the client gave up.
        with route.gateway.stream("POST", path, json=body, timeout=5) as response:
            lines = response.iter_lines()
            events = (json.loads(line[6:]) for line in lines if line.startswith("data: {"))
            assert "One" in json.dumps(next(filter(is_delta, events)))
            resume.set()
            assert "three" in "".join(lines)
    finally:
        resume.set()


@routes("last", "vote")
@pytest.mark.parametrize(
    ("path", "more"),
    [
        (RESPONSES, {"previous_response_id": "resp_1"}),
        (RESPONSES, {"previous_response_id": "resp_1", "stream": True}),
        (RESPONSES, {"conversation": "conv_1"}),
        (RESPONSES, {"background": True}),
        (RESPONSES, {"tools": [{"type": "web_search"}]}),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (CHAT, {"web_search_options": {}}),
        (CHAT, {"n": 2}),
        (CHAT, {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}),
        (CHAT, {"padding": "x" * 9_000_000}),
        ("/v1/embeddings", {"model": "embedder", "input": "Lima"}),
        ("/v1/messages/count_tokens?beta=true", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
def test_what_cannot_be_sampled_twice_is_relayed_once(route, path, more):
    def act(client, model, question):
        return seen(client.post(path, json=asking(path, model, question) | more))

    relayed_once(route, act)


@routes("last")
@protocols
def test_a_request_that_names_the_cheap_model_is_relayed_once(route, path):
    relayed_once(route, lambda client, _, question: raw(path)(client, "small", question))


def relayed_once(route, act):
    question, once = next(QUESTIONS), replace(route, name="last")
    route.provider.requests.clear()
    relayed, direct = (act(client, "large", question) for client in (route.gateway, route.direct))
    assert direct["status"] == 200
    assert once.plain(relayed) == once.plain(direct)
    *relayed_calls, direct_call = route.calls(question)
    once.compare_calls(relayed_calls, [direct_call])


@routes("last")
def test_models_are_relayed_and_no_other_path_is_open(route):
    relayed, direct = (seen(client.get("/v1/models")) for client in (route.gateway, route.direct))
    assert route.plain(relayed) == route.plain(direct)
    route.provider.requests.clear()
    for path in ("/v1/files", "/v1/fine_tuning/jobs", "/v1/batches", "/v1/messages/batches"):
        assert route.gateway.get(path).status_code == route.gateway.post(path).status_code == 404
    assert {request.path for request in route.provider.requests} <= set(TOOLS)


def agent_reply(request):
    """Call the tool if there is one that has not been called."""
    called = SERIAL.search(json.dumps(request.body))
    return REPLIES["tools" if request.body.get("tools") and not called else "text"]


def add(a: int) -> int:
    """Add two."""
    return a + 2


def sdk(path, stream, tools, helper=True, **more):
    def act(client, model, question):
        body = asking(path, model, question, tools) | more
        if path == MESSAGES:
            import anthropic

            library = anthropic.Anthropic(base_url=address(client), api_key="client-key")
            resource, final = library.messages, "get_final_message"
        else:
            library = openai.OpenAI(base_url=address(client, "/v1"), api_key="client-key")
            resource = library.chat.completions if path == CHAT else library.responses
            final = "get_final_completion" if path == CHAT else "get_final_response"
        with library:
            if not stream:
                return resource.create(**body).to_dict(mode="json")
            if not helper:
                with resource.create(**body, stream=True) as events:
                    return [event.to_dict(mode="json", warnings=False) for event in events]
            with resource.stream(**body) as events:
                kinds = [event.type for event in events]
                return [kinds, getattr(events, final)().to_dict(mode="json", warnings=False)]

    return act


def langchain(path, stream, tools, **more):
    def act(client, model, question):
        options = {"model": model, "api_key": "client-key", "max_tokens": 64} | more
        if path == MESSAGES:
            from langchain_anthropic import ChatAnthropic

            chat = ChatAnthropic(base_url=address(client), **options)
        else:
            from langchain_openai import ChatOpenAI

            options |= {"use_responses_api": path == RESPONSES}
            chat = ChatOpenAI(base_url=address(client, "/v1"), **options)
        bound = chat.bind_tools([add]) if tools else chat
        first, *others = bound.stream(question) if stream else [bound.invoke(question)]
        return sum(others, first).model_dump(mode="json", exclude={"id"})

    return act


def pydantic_ai(path, stream, tools, **more):
    async def talk(client, model, question):
        from pydantic_ai import Agent
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.anthropic import AnthropicProvider
        from pydantic_ai.providers.openai import OpenAIProvider

        if path == MESSAGES:
            provider = AnthropicProvider(base_url=address(client), api_key="client-key")
        else:
            provider = OpenAIProvider(base_url=address(client, "/v1"), api_key="client-key")
        kinds = {CHAT: OpenAIChatModel, RESPONSES: OpenAIResponsesModel, MESSAGES: AnthropicModel}
        model, settings = kinds[path](model, provider=provider), {"max_tokens": 64} | more
        async with Agent(model, tools=[add] * tools, model_settings=settings) as agent:
            if stream:
                async with agent.run_stream(question) as run:
                    await run.get_output()
            else:
                run = await agent.run(question)
        varying = {"timestamp", "request_timestamp", "duration", "run_id", "conversation_id"}
        varying |= {"provider_url", "model_id"}  # These two only repeat what the client chose.
        return without(json.loads(run.all_messages_json()), varying)

    return lambda *arguments: asyncio.run(talk(*arguments))


LIBRARIES = {
    sdk: ["anthropic"],
    langchain: ["langchain_openai", "langchain_anthropic"],
    pydantic_ai: ["pydantic_ai", "anthropic"],
}


@routes()
@protocols
@both_forms
@pytest.mark.parametrize("tools", [False, True], ids=["text", "tools"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_client_library_sees_no_difference(route, needs, path, stream, tools, library):
    needs(*LIBRARIES[library])
    route.provider.script = agent_reply
    result = json.dumps(route.compare(library(path, stream, tools)))
    assert ('"add"' if tools else "    return") in result


@dataclass
class Recorder(Provider):
    """Passes requests on to `upstream`, once each, and repeats its replies from then on."""

    upstream: str = ""
    replies: dict = field(default_factory=dict)

    async def answer(self, incoming):
        body = await incoming.json()
        self.requests.append(Request(incoming.path, {}, body))
        key = incoming.path, re.sub(r"Question \d+", "Question", json.dumps(body))
        if key not in self.replies:
            self.replies[key] = asyncio.create_task(self.fetch(*key))
        status, headers, data = await asyncio.shield(self.replies[key])
        return web.Response(status=status, headers=headers, body=data)

    async def fetch(self, path, data):
        url = self.upstream.removesuffix("/v1") + path
        async with ClientSession() as session, session.post(url, data=data) as reply:
            headers = without(dict(reply.headers), {name.title() for name in PER_HOP})
            return reply.status, headers, await reply.read()


@pytest.fixture
def real(request, start, llama):
    varying = {"id", "item_id", "provider_response_id", "timings"}
    varying |= {"created", "created_at", "completed_at"}
    # How much of a prompt is cached depends on the requests before it.
    return replace(start(request.param, llama), varying=varying | USAGE)


@pytest.mark.model
@pytest.mark.parametrize("real", ROUTES, indirect=True)
@protocols
@both_forms
@pytest.mark.parametrize("library", [raw, *LIBRARIES])
def test_llama_server(real, needs, path, stream, library):
    needs(*LIBRARIES.get(library, ()))
    limit = "max_output_tokens" if path == RESPONSES and library in (raw, sdk) else "max_tokens"
    cold = {"temperature": 0}
    # Anthropic's current API has no temperature, and the SDKs' stream helpers want fields that
    # llama-server leaves out.
    old_version = {"extra_headers": {"anthropic-version": "2023-06-01"}}
    more = {sdk: {"extra_body": cold, "helper": False}, pydantic_ai: cold | old_version}
    act = library(path, stream=stream, tools=True, **{limit: 12}, **more.get(library, cold))

    def ask(client, model, question):
        return act(client, model, f"{question}. What is the capital of France?")

    assert "Paris" in json.dumps(real.compare(ask))
