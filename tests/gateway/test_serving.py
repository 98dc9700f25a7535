"""The gateway, with the real `openai` client in front."""

import asyncio
import http.client
import json
import time
from contextlib import closing

import openai
import pytest
from cases import chat, fake_task, numbers, policy_of
from conftest import ROOT, excerpt

import confgen
from confgen.formats.store import Store
from confgen.labels.queue import Queue

ABSTAINING = {"select": "first", "exhausted": "abstain"}


def ask(text, *earlier):
    return [*earlier, {"role": "user", "content": text}]


@pytest.fixture
def serve(server, tmp_path):
    clients = []

    def start(task, questions, gamma, *arguments):
        confgen.collect(task, questions, tmp_path / "run.db")
        confgen.calibrate(confgen.read(tmp_path / "run.db"), gamma).save(tmp_path / "policy.json")
        _, address = server("serve", "policy.json", *arguments)
        clients.append(openai.OpenAI(base_url=f"{address}/v1", api_key="any", max_retries=0))
        return clients[-1]

    yield start
    for client in clients:
        client.close()


def raw(client, path, body=None, headers=()):
    with closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port)) as connection:
        sent = {"Content-Type": "application/json", **dict(headers)}
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, content, sent)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


@pytest.mark.model
def test_in_front_of_a_real_model(llama, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", llama)
    task = confgen.Task(
        {"name": "smollm2", "batch": 3},
        prompt={"examples": [("What is the capital of Peru?", "Lima")]},
        sampling={"temperature": 0.7, "max_tokens": 5, "seed": 0},
        budget=3,
        judge="contains",
        rule={"select": "first"},
    )
    client = serve(task, ROOT / "examples" / "questions.csv", 0.15)
    (model,) = client.models.list()
    reply = client.chat.completions.create(
        model=model.id, messages=ask("What is the capital of Italy?")
    )
    assert reply.choices[0].message.content
    assert reply.usage.prompt_tokens > 20 * reply.confgen["calls"]
    with client.chat.completions.stream(
        model=model.id, messages=ask("What is 2 plus 2?")
    ) as stream:
        assert stream.until_done().current_completion_snapshot.choices[0].message.content


def test_answers_refusals_streams_and_the_log(fake, serve, cli, tmp_path):
    client = serve(fake_task(fake, rule=ABSTAINING), numbers(100), 0.95, "--log", "log.db")
    before = len(fake.requests)
    replies = [
        client.chat.completions.create(model="fake", messages=ask(f"Say {k}")) for k in range(60)
    ]
    assert sum(reply.confgen["calls"] for reply in replies) == len(fake.requests) - before
    assert all(reply.usage.total_tokens == 8 * len(reply.confgen["scores"]) for reply in replies)
    assert sum(one.choices[0].message.content == str(k) for k, one in enumerate(replies)) > 30
    refused = client.chat.completions.create(model="fake", messages=ask("No number"))
    while not refused.confgen["abstained"]:
        refused = client.chat.completions.create(model="fake", messages=ask("No number"))
    assert (refused.choices[0].message.content, bool(refused.choices[0].message.refusal)) == (
        None,
        True,
    )
    options = {"stream": True, "stream_options": {"include_usage": True}}
    first, last, usage = client.chat.completions.create(
        model="fake", messages=ask("Say 1"), **options
    )
    assert (first.choices[0].delta.role, last.choices[0].finish_reason) == ("assistant", "stop")
    assert usage.usage.total_tokens == 8 * last.confgen["calls"]

    assert "cut short by a policy" in cli("calibrate", "log.db", "--gamma", 0.5, status=2).stderr
    log = confgen.read(tmp_path / "log.db")
    with Store(tmp_path / "log.db") as store:
        queue = Queue(store, log)
        assert len(queue.open_items()) == log.columns.numbers("picked").sum()
        for _ in range(30):
            queue.vote("ana", queue.next("ana"), 0)
    audited = cli("audit", "policy.json", "log.db", status=4)
    assert "wait for labels" in audited.stderr


@pytest.mark.parametrize(("share", "least", "most"), [(0, 0, 0), (0.25, 5, 50)])
def test_only_a_share_of_the_requests_is_logged(fake, server, db, share, least, most):
    policy_of(fake_task(fake, rule={"select": "first"}), db, 0.5)
    process, address = server("serve", "policy.json", "--log", "log.db", "--log-share", share)
    assert {chat(address)[0] for _ in range(100)} == {200}
    process.terminate()
    process.wait()
    with Store(db.with_name("log.db")) as log:
        assert least <= log.count(done=True) <= most


def test_a_request_outside_the_calibrated_process_is_a_400(fake, serve):
    prompt = {"system": "Be brief.", "user": "Q: {input}", "examples": [("a", "b")]}
    task = fake_task(fake, prompt=prompt, sampling={"temperature": 0.5}, rule=ABSTAINING)
    client = serve(task, numbers(40), 0.8)
    calibrated, before = task.prompt({"input": "Say 3"}), len(fake.requests)
    outside = [
        ("model", "other"),
        ("temperature", 0),
        ("top_p", 0.5),
        ("seed", 0),
        ("n", 2),
        ("tools", [{"type": "function", "function": {"name": "f"}}]),
        ("response_format", {"type": "json_object"}),
        ("messages", ask("Say 3", {"role": "system", "content": "Be long."})),
        ("messages", ask("Say 3", *ask("Hi"), {"role": "assistant", "content": "Hello"})),
        ("messages", ask([{"type": "image_url", "image_url": {"url": "data:,"}}])),
        ("messages", []),
    ]
    for name, value in outside:
        with pytest.raises(openai.BadRequestError) as caught:
            client.chat.completions.create(
                **{"model": "fake", "messages": ask("Say 3")} | {name: value}
            )
        assert caught.value.param == name
    assert len(fake.requests) == before
    for messages in (ask("Say 3"), calibrated, [calibrated[0], calibrated[-1]]):
        client.chat.completions.create(model="fake", messages=messages, temperature=0.5, user="u")
        assert fake.requests[-1]["messages"] == calibrated


def test_declared_columns_and_history_may_vary(fake, serve):
    prompt = {"system": "Context: {context}", "user": "{input} ({tone})", "history": "turns"}
    task = fake_task(fake, prompt=prompt, rule=ABSTAINING)
    client = serve(task, [row | {"context": "c", "tone": "t"} for row in numbers(40)], 0.8)
    turns = [*ask("Hi"), {"role": "assistant", "content": "Hello"}]
    messages = task.prompt(
        {"input": "Say (3)", "context": "{tone}", "tone": "kind", "turns": turns}
    )
    client.chat.completions.create(model="fake", messages=messages)
    assert fake.requests[-1]["messages"] == messages
    with pytest.raises(openai.BadRequestError, match="needs a column 'context'"):
        client.chat.completions.create(model="fake", messages=messages[-1:])


def test_the_example_in_the_docs(fake, serve):
    client = serve(fake_task(fake, {"name": "gpt-6-luna"}, rule=ABSTAINING), numbers(40), 0.8)
    exec(
        excerpt("docs/serving.md").replace("8711", str(client.base_url.port)),
        names := {"openai": openai},
    )
    names["client"].close()
    assert names["reply"].confgen["calls"] == len(fake.requests) - 200


def test_a_set_goes_only_to_those_who_ask_for_one(fake, serve):
    client = serve(fake_task(fake), numbers(100), 0.85)
    for n in (None, 2):
        with pytest.raises(openai.BadRequestError, match=r"not about choices\[0\]"):
            client.chat.completions.create(model="fake", messages=ask("Say 3"), n=n)
    for asked in ({"n": 5}, {"extra_body": {"confgen": {"set": True}}}):
        replies = [
            client.chat.completions.create(model="fake", messages=ask("Say 3"), **asked)
            for _ in range(15)
        ]
        assert max(len(reply.choices) for reply in replies) > 1


def test_failures_disconnections_and_many_at_once(fake, serve):
    client = serve(fake_task(fake, budget=8, rule=ABSTAINING), numbers(100), 0.97)

    async def many():
        async with openai.AsyncOpenAI(
            base_url=client.base_url, api_key="any", max_retries=0
        ) as other:
            asked = (
                other.chat.completions.create(model="fake", messages=ask(f"Say {k}"))
                for k in range(200)
            )
            return await asyncio.gather(*asked)

    assert len({reply.id for reply in asyncio.run(many())}) == 200
    fake.latency, before = 0.4, len(fake.requests)
    with pytest.raises(openai.APITimeoutError):
        client.chat.completions.create(model="fake", messages=ask("No number"), timeout=0.2)
    time.sleep(1)
    assert len(fake.requests) - before <= 1
    fake.latency, fake.failing, fake.faults = 0, 1, ("500",)
    before = len(fake.requests)
    for stream in (False, True):
        with pytest.raises(openai.InternalServerError) as caught:
            client.chat.completions.create(model="fake", messages=ask("Say 3"), stream=stream)
        assert (caught.value.status_code, caught.value.body["message"][:9]) == (500, "fault 500")
    assert len(fake.requests) - before == 2


def test_callers_with_their_own_generator(server, tmp_path):
    confgen.calibrate(confgen.Samples([[0.3, 0.6, 0.9]] * 10, [[0, 1, 0]] * 10), 0.7).save(
        tmp_path / "p.json"
    )
    with openai.OpenAI(base_url=server("serve", "p.json")[1], api_key="any") as client:
        assert raw(client, "/v1/select", {"scores": [0.2]}) == (200, {"go_on": True})
        assert raw(client, "/v1/select", {"scores": [0.2, 0.5]})[1]["indices"] == [0, 1]
        assert (
            "does not cover"
            in raw(client, "/v1/select", {"scores": [0.2], "complete": True})[1]["error"]["message"]
        )
        for bad in (b'{"scores": [NaN]}', b"{", {"scores": "high"}, {"scores": [1], "group": "a"}):
            assert raw(client, "/v1/select", bad)[0] == 400


@pytest.mark.parametrize("command", [("serve", "p.json"), ("label", "t.csv")])
def test_the_guards(server, cli, tmp_path, monkeypatch, command):
    (tmp_path / "t.csv").write_text(
        "id,score,admissible,output\n" + "".join(f"{k},1,1,x\n" for k in range(9))
    )
    confgen.calibrate(confgen.read(tmp_path / "t.csv"), 0.5).save(tmp_path / "p.json")
    assert "needs a token" in cli(*command, "--host", "0.0.0.0", status=2).stderr
    monkeypatch.setenv("CONFGEN_TOKEN", "a-long-secret-token")
    token = {"Authorization": "Bearer a-long-secret-token"}
    path, body = (
        ("/act", {"rater": "a", "action": "next"})
        if "label" in command
        else ("/v1/select", {"scores": [1]})
    )
    with openai.OpenAI(
        base_url=server(*command, "--allow-host", "mine.test")[1], api_key="any"
    ) as client:
        assert raw(client, "/health")[0] == 200
        for headers, status in [
            (token, 200),
            (token | {"Host": "mine.test:80", "Origin": "http://mine.test:80"}, 200),
            ({}, 401),
            ({"Authorization": "Bearer wrong"}, 401),
            (token | {"Host": "other.test"}, 403),
            (token | {"Origin": "http://other.test"}, 403),
            (token | {"Origin": "null"}, 403),
        ]:
            assert raw(client, path, body, headers)[0] == status
        assert raw(client, path, b" " * 1_000_001, token)[0] == 413
        assert {raw(client, name, None, token)[0] for name in ("/t.csv", "/../t.csv", "/docs")} == {
            404
        }
