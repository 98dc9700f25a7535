"""A student, a router and the judge of `as-good` behind a gateway, with the real SDKs."""

import json
import threading
from contextlib import contextmanager

import numpy as np
import openai
import pytest
from fake_provider import CHAT, MESSAGES, RESPONSES, Provider, Reply, failure
from simulated_learning import (
    AS_GOOD,
    PRICES,
    STUDENT,
    fair_verdict,
    figures,
    gateway,
    luck,
    make_repeatable,
    prose,
    settle,
    stored_bytes,
    ticket,
    tickets,
    topic,
)

import confgen

SCHEMA = {"type": "object", "properties": {"queue": {"type": "string"}}}
TOOLS = {
    CHAT: [{"type": "function", "function": {"name": "sort", "parameters": SCHEMA}}],
    RESPONSES: [{"type": "function", "name": "sort", "parameters": SCHEMA}],
    MESSAGES: [{"name": "sort", "input_schema": SCHEMA}],
}
protocols = pytest.mark.parametrize("path", TOOLS, ids=["chat", "responses", "messages"])
SMALL, LARGE = ({"model": {"name": name, "price": PRICES[name]}} for name in ("small", "large"))


@pytest.fixture(autouse=True)
def provider(monkeypatch, no_real_endpoint):
    make_repeatable(monkeypatch)
    with Provider(lambda request: Reply(topic(asked(request)))).running() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url.removesuffix("/v1"))
        yield provider


def passing(*stages, **sections):
    return confgen.Task(stage=stages, prompt={"passthrough": True}, **sections)


def routed(scorer="router", **sections):
    return passing(SMALL | {"scorer": scorer}, LARGE, rule=AS_GOOD, **sections)


def body(path, text, **more):
    turns = [{"role": "user", "content": text}] if isinstance(text, str) else text
    own = {"input": turns, "store": False} if path == RESPONSES else {"messages": turns}
    return {"model": "large", **own, **({"max_tokens": 999} if path == MESSAGES else {}), **more}


def asked(request):
    return request.body.get("messages", request.body.get("input"))[-1]["content"]


def stages(served, texts, path=CHAT, key="key", **more):
    responses = [served.post(path, body(path, text, **more), key) for text in texts]
    return np.array([own.raise_for_status().headers.get("x-confgen-stage") for own in responses])


@contextmanager
def sdk(path, url, needs):
    """Yield a function that gets a reply's model, text, and tool calls with their ids."""
    if path == MESSAGES:
        needs("anthropic")
        import anthropic

    def read(request, streams):
        if path == CHAT:
            if streams:
                with client.chat.completions.stream(**request) as stream:
                    reply = stream.get_final_completion()
            else:
                reply = client.chat.completions.create(**request)
            said = reply.choices[0].message
            calls = [(own.id, own.function) for own in said.tool_calls or ()]
            assert reply.choices[0].finish_reason == ("tool_calls" if calls else "stop")
            return reply.model, said.content, [(i, f.name, f.arguments) for i, f in calls]
        api = client.responses if path == RESPONSES else client.messages
        if streams:
            with api.stream(**request) as stream:
                reply = (
                    stream.get_final_message if path == MESSAGES else stream.get_final_response
                )()
        else:
            reply = api.create(**request)
        if path == RESPONSES:
            calls = [own for own in reply.output if own.type == "function_call"]
            return reply.model, reply.output_text, [(c.call_id, c.name, c.arguments) for c in calls]
        calls = [own for own in reply.content if own.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        text = "".join(own.text for own in reply.content if own.type == "text")
        return reply.model, text, [(own.id, own.name, json.dumps(own.input)) for own in calls]

    maker, address = (
        (anthropic.Anthropic, url) if path == MESSAGES else (openai.OpenAI, f"{url}/v1")
    )
    with maker(base_url=address, api_key="key", max_retries=0) as client:
        yield read


@protocols
@pytest.mark.parametrize("form", ["text", "json", "tools"])
def test_a_student_answers_in_the_clients_protocol(path, form, provider, db, needs):
    def reply(text):
        fields = {"queue": f"«{topic(text)}»"}
        if form == "tools":
            return Reply(None, [("sort", fields), ("sort", {})])
        return Reply(json.dumps(fields, indent=1) if form == "json" else f"It is\n{topic(text)}.")

    provider.script, more = lambda request: reply(asked(request)), {}
    if form == "tools":
        more = {"tools": TOOLS[path]}
    elif form == "json" and path == CHAT:
        more = {"response_format": {"type": "json_object"}}
    with gateway(passing(STUDENT, LARGE), 0.5, db) as served, sdk(path, served.url, needs) as read:
        stages(served, tickets(25), path, **more)
        assert "student" in stages(served, tickets(35, 25), path, stream=True, **more)
        ids, ours = [], set()
        for number, text in enumerate(tickets(12, 60)):
            before, streams = len(provider.requests), number % 2
            name, said, calls = read(body(path, text, **more), streams)
            settle(served.live)
            assert (said or None) == reply(text).text
            assert [(own[1], json.loads(own[2])) for own in calls] == [*reply(text).tool_calls]
            assert (name == "student") == (len(provider.requests) == before)
            ids, ours = ids + [own[0] for own in calls], ours | {(name, streams)}
    assert {("student", 0), ("student", 1)} <= ours
    assert len({*ids}) == len(ids)
    assert b" case " not in stored_bytes(db)


def test_a_response_that_may_be_built_on_is_the_providers(db):
    with gateway(passing(STUDENT, LARGE), 0.5, db) as served:
        assert "student" in stages(served, tickets(60), RESPONSES)
        assert "student" not in stages(served, tickets(10), RESPONSES, store=True)


@pytest.mark.parametrize("more", [{"model": "other"}, {"logprobs": True}, {"stop": ["a"]}])
def test_a_request_with_other_terms_is_the_providers_even_in_a_shared_process(more, db):
    with gateway(passing(STUDENT, LARGE), 0.5, db, max_processes=1) as served:
        served.post(CHAT, body(CHAT, "Hello", model="first"))
        assert "student" in stages(served, tickets(50))
        assert "student" not in stages(served, tickets(10), **more)


@pytest.mark.parametrize("path", [CHAT, MESSAGES], ids=["chat", "messages"])
def test_a_student_answers_only_the_key_that_taught_it_while_that_works(path, provider, db):
    def script(request):
        key = request.headers.get("authorization") or request.headers["x-api-key"]
        return Reply(f"{key} {topic(asked(request))}") if key in good else failure(401, "Bad key.")

    provider.script, good = script, {"sk-first", "sk-second"}
    with gateway(passing(STUDENT, LARGE), 0.5, db, client_keys=True, share=0.2) as served:
        assert "student" in stages(served, tickets(60), path, "sk-first")
        for text in tickets(45):
            assert "sk-first" not in served.post(path, body(path, text), "sk-second").text
        assert "Bad key." in served.post(path, body(path, "my card"), "wrong").text
        good.remove("sk-first")
        codes = [served.post(path, body(path, t), "sk-first").status_code for t in tickets(40)]
        assert {*codes[codes.index(401) :]} == {401}
        assert "student" in stages(served, tickets(10, 100), path, "sk-second")


def test_a_key_is_shown_to_the_provider_again_after_a_while(provider, db, monkeypatch):
    with gateway(passing(STUDENT, LARGE), 0.5, db, client_keys=True) as served:
        assert "student" in stages(served, tickets(60))
        monkeypatch.setattr("confgen.gateway.keys._TRUSTED_FOR", -1)
        served.post(CHAT, body(CHAT, "my card", n=2))
        provider.script = lambda request: failure(401)
        assert {served.post(CHAT, body(CHAT, text)).status_code for text in tickets(5)} == {401}


@pytest.mark.parametrize(
    "refusal",
    [
        failure(429, "You exceeded your current quota.", "insufficient_quota"),
        failure(400, "Your credit balance is too low to access the Anthropic API."),
    ],
    ids=["quota", "balance"],
)
def test_a_key_with_no_money_left_gets_the_providers_error(refusal, provider, db):
    with gateway(passing(STUDENT, LARGE), 0.5, db, client_keys=True, share=0.2) as served:
        stages(served, tickets(60))
        provider.script, before = lambda request: refusal, len(provider.requests)
        codes = []
        for text in tickets(40):
            code = served.post(CHAT, body(CHAT, text)).status_code
            codes += [code] * (len(provider.requests) > before)
    assert {*codes} == {refusal.status}


def judging(is_poor=lambda text: "hard" in text, **more):
    """Make a script in which the large model is a fair judge, and the small one's scores tell."""

    def script(request):
        if (text := asked(request)).startswith("Compare two"):
            return Reply(fair_verdict(text), input_tokens=100, **more)
        poor = request.model == "small" and is_poor(text)
        said = prose(request.model, text, poor)[:50]
        return Reply(said, logprob=-0.1 - poor - luck(text) / 9, output_tokens=300)

    return script


def verdicts(provider):
    return [own for own in provider.requests if asked(own).startswith("Compare two")]


@protocols
def test_a_routed_reply_streams_from_its_first_token(path, provider, db):
    provider.script = script = judging()
    with gateway(routed(), 0.7, db) as served:
        stages(served, tickets(120), path, stream=True, tools=TOOLS[path])
        assert {own.model for own in verdicts(provider)} == {"large"}
        assert not any({"tools", "stream"} & {*own.body} for own in verdicts(provider))
        assert (shown := figures(served.live))["judged"] > shown["unreadable"] == 0
        seen = set()
        for text in tickets(300, 200):
            resume = threading.Event()
            provider.script = lambda own, e=resume: Reply(**vars(script(own)) | {"pause": e})
            request = body(path, text, stream=True, tools=TOOLS[path])
            with served.client.stream("POST", path, json=request) as response:
                lines = response.iter_lines()
                assert any("Fine" in line or "Poor" in line for line in lines)
                resume.set()
                assert "words" in "".join(lines)
            seen.add(response.headers["x-confgen-stage"])
            settle(served.live)
            if len(seen) == 2:
                break
    assert seen == {"small", "large"}


def test_a_score_of_the_reply_is_only_for_clients_that_do_not_stream(provider, db):
    def order_of(text):
        return [own.model for own in provider.requests if asked(own) == text]

    def assert_one_call_before_the_reply(texts):
        for text, stage in zip(texts, stages(served, texts, stream=True), strict=True):
            assert order_of(text)[0] == stage

    provider.script = judging(lambda text: luck(text, "poor") < 0.3)
    with gateway(routed({"name": "router", "reply": "mean-likelihood"}), 0.9, db) as served:
        assert np.mean(stages(served, tickets(450))[-100:] == "small") > 0.5
        assert_one_call_before_the_reply(tickets(40, 1000))
        (process,) = served.live._processes.values()
        confgen.loop.at_home(process._start_over)
        assert_one_call_before_the_reply(tickets(10, 2000))


def test_a_blocked_judge_delays_no_client(provider, db):
    provider.script = judging(pause=(may_judge := threading.Event()))
    with gateway(routed(), 0.7, db, share=0.3) as served:
        for start in (0, 200):
            may_judge.clear()
            for number, text in enumerate(tickets(40, start)):
                request = body(CHAT, text, stream=bool(number % 2))
                assert served.post(CHAT, request, settles=False).status_code == 200
            assert next(iter(served.live._processes.values())).in_flight
            may_judge.set()
            stages(served, tickets(30, start + 40))


def test_an_own_judge_is_asked_where_an_anthropic_clients_key_belongs(provider, db, monkeypatch):
    provider.script = judging()
    with Provider(judging()).running() as elsewhere:
        monkeypatch.setenv("OPENAI_BASE_URL", elsewhere.url)
        with gateway(routed(judge={"model": "judge"}), 0.7, db, client_keys=True) as served:
            stages(served, tickets(6), MESSAGES)
    assert not elsewhere.requests
    assert {(own.path, own.model) for own in verdicts(provider)} == {(MESSAGES, "judge")}


@protocols
def test_a_judge_elsewhere_gets_no_clients_key(path, provider, db, monkeypatch):
    provider.script = judging()
    with Provider(judging()).running() as elsewhere:
        if path == MESSAGES:  # Where the last stage would be, had the client spoken chat.
            monkeypatch.setenv("OPENAI_BASE_URL", elsewhere.url)
        judge = {"model": {"name": "judge", "base_url": elsewhere.url, "api_key_env": None}}
        with gateway(routed(judge=judge), 0.7, db, client_keys=True) as served:
            stages(served, tickets(6), path, "sk-client")
            assert "The judge is the model judge" in served.live.promise
    assert {own.path for own in elsewhere.requests} == {CHAT}
    assert "sk-client" not in str(elsewhere.requests)
    assert not verdicts(provider)


def test_a_lost_prompt_cache_is_no_saving(provider, db):
    def script(request):
        reply, turns = judging(lambda text: luck(text) < 0.2)(request), request.body["messages"]
        if asked(request).startswith("Compare two"):
            return reply
        is_warm = (request.model, str(turns[:-2])) in cache
        cache.add((request.model, str(turns)))
        tokens = {"input_tokens": 10_000, "cached_tokens": 9000 * is_warm, "output_tokens": 10}
        return Reply(**vars(reply) | tokens)

    provider.script, cache = script, set()
    large = {"model": {"name": "large", "price": PRICES["large"] | {"cached": 1}}}
    task = passing(SMALL | {"scorer": "router"}, large, rule=AS_GOOD)
    with gateway(task, 0.8, db, share=0.2) as served:
        for number in range(80):
            turns = [{"role": "user", "content": ticket(number)}]
            for turn in range(4):
                served.post(CHAT, body(CHAT, turns))
                turns += [{"role": "assistant", "content": "Yes."}]
                turns += [{"role": "user", "content": f"More on {number}, {turn}"}]
        shown = figures(served.live)
    direct = 80 * (10 * 10_000 + 3 * (10 * 1000 + 9000) + 4 * 300) / 1e6
    assert shown["reached"]["small"] > 100
    assert 0.75 * direct < shown["full_cost"] < 1.1 * direct
