"""What a gateway keeps to itself (keys and its clients' text), and what must fail no request."""

import http.client
import json
import signal
import socket
import sqlite3
import threading
from contextlib import ExitStack, closing

import pytest
from fake_provider import CHAT, MESSAGES, RESPONSES, Provider, Reply, failure
from test_relay import CASCADE, TOOLS, VOTE, asking, client_of, wait_until

import confgen
from confgen.http_server import MOST_IN_FLIGHT
from confgen.models.breaker import FAILURES
from confgen.tasks.loading import load_task

OUR_KEY, CANARY = "sk-of-the-gateway", "Canary31415"


@pytest.fixture
def provider(monkeypatch):
    with Provider().running() as running:
        for maker, url in {"OPENAI": running.url, "ANTHROPIC": running.url[:-3]}.items():
            monkeypatch.setenv(f"{maker}_BASE_URL", url)
            monkeypatch.setenv(f"{maker}_API_KEY", OUR_KEY)
        yield running


@pytest.fixture
def start(provider, server, tmp_path):
    """Start a gateway for a task or a policy, and return its process and a client."""

    def started(served, *arguments):
        if isinstance(served, confgen.Policy):
            served.save(tmp_path / "policy.json")
            process, address = server("serve", "policy.json", *arguments)
        else:
            (tmp_path / "task.toml").write_text(served)
            own = "task.toml", "--gamma", 0.8, "--store", "live.db"
            process, address = server("serve", *own, *arguments)
        return process, stack.enter_context(client_of(address))

    with ExitStack() as stack:
        yield started


def ask(client, path=CHAT, question="Capital of Peru?", headers=None, **more):
    return client.post(path, json=asking(path, "large", question) | more, headers=headers)


def traces(process, client, capfd, folder):
    """Stop a gateway, and return all that it showed, stored and printed."""

    def files():
        return [file.read_bytes().decode(errors="replace") for file in folder.glob("live.db*")]

    found = [client.get("/status").text, client.get("/metrics").text, *files()]
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    return "\n".join([*found, *files(), process.stdout.read(), *capfd.readouterr()])


def with_canaries(path):
    """A request with text in each field that can hold some."""
    text = f"Say {CANARY}, please"
    schema = {"type": "object", "description": text, "properties": {CANARY: {"enum": [text]}}}
    tool = {"name": "add", "description": text}
    function, form = tool | {"parameters": schema}, tool | {"schema": schema}
    own = {
        CHAT: {
            "messages": [{"role": role, "content": text} for role in ("system", "user")],
            "tools": [{"type": "function", "function": function}],
            "response_format": {"type": "json_schema", "json_schema": form},
            "prediction": {"type": "content", "content": text},
            "stop": [CANARY],
        },
        RESPONSES: {
            "instructions": text,
            "tools": [{"type": "function", **function}],
            "text": {"format": {"type": "json_schema", **form}},
        },
        MESSAGES: {
            "system": [{"type": "text", "text": text}],
            "tools": [tool | {"input_schema": schema}],
            "output_config": {"format": {"type": "json_schema", "schema": schema}},
            "stop_sequences": [CANARY],
        },
    }[path]
    own |= dict.fromkeys(["user", "prompt_cache_key", "safety_identifier", "of_next_year"], CANARY)
    return asking(path, "large", text) | own | {"metadata": {"user_id": CANARY, CANARY: text}}


@pytest.mark.parametrize("task", [CASCADE, VOTE], ids=["cascade", "vote"])
def test_no_text_of_a_client_is_stored_shown_or_printed(capfd, start, provider, tmp_path, task):
    def send(path, **more):
        body, headers = with_canaries(path) | more, {"x-trace-id": CANARY}
        return client.post(f"{path}?q={CANARY}", json=body, headers=headers).status_code

    def echoing(status, failing):
        def script(request):
            said = json.dumps(request.body)
            error = failure(status, said, CANARY) if status != 200 else Reply(body={"said": said})
            return error if request.model in failing else Reply()

        return script

    process, client = start(task)
    provider.script = lambda _: Reply('{"a": 1}', reasoning=CANARY)
    # Enough for a plan, and for a policy to export.
    assert {send(path, stream=bool(k % 2)) for k in range(60) for path in TOOLS} == {200}
    for path in TOOLS:
        for name in ("model", "reasoning_effort", "tool_choice", "temperature", "input", "tools"):
            send(path, **{name: f"Say {CANARY}, please"})
        client.post(path, content=f"{{{CANARY}")
    client.get(f"/v1/{CANARY}")
    for failing in (["small"], ["small", "large"]):
        for status in (400, 200, 500):
            provider.script = echoing(status, failing)
            got = {send(path, stream=stream) for path in TOOLS for stream in (False, True)}
            assert got == {status if "large" in failing else 200}
    assert any(one["promise"] for one in client.get("/status").json()["processes"])
    kept = traces(process, client, capfd, tmp_path)
    assert [line[:300] for line in kept.splitlines() if CANARY in line or OUR_KEY in line] == []


def test_nor_is_text_in_the_name_of_a_field(capfd, start, tmp_path):
    process, client = start(CASCADE)
    text = f"Say {CANARY}, please"
    assert ask(client, **{text: 1}).status_code == 200
    assert ask(client, model="other", chat_template_kwargs={text: 1}).status_code == 200
    assert not traces(process, client, capfd, tmp_path).count(CANARY)


def test_a_clients_key_goes_only_where_the_last_stage_is(capfd, start, provider, tmp_path):
    with Provider().running() as cheap:
        task = CASCADE.replace('"small",', f'"small", base_url = "{cheap.url}",')
        process, client = start(task, "--client-keys")
        del client.headers["authorization"]
        keys = {path: {"authorization": f"Bearer {CANARY}"} for path in TOOLS}
        keys[MESSAGES] = {"x-api-key": CANARY}
        # A key that the provider refuses gets nothing from the stage that we pay for.
        provider.script = lambda _: failure(401)
        for path in [*TOOLS] * 2:
            assert ask(client, path, headers=keys[path], store=False).status_code == 401
        assert (len(provider.requests), cheap.requests) == (6, [])
        provider.script = lambda _: Reply()
        for path in [*TOOLS] * 2:
            assert ask(client, path, headers=keys[path], store=False).status_code == 200
        wait_until(lambda: {request.path for request in cheap.requests} == set(TOOLS))
    client.get("/v1/files", headers=keys[CHAT])
    for request in provider.requests:
        assert request.headers.items() >= keys.get(request.path, keys[CHAT]).items()
    assert provider.requests[-1].path == "/v1/files"
    assert ask(client).headers["x-confgen-relayed"] == "a new key"
    assert not {"authorization", "x-api-key"} & set(provider.requests[-1].headers)
    assert OUR_KEY not in str(provider.requests + cheap.requests)
    assert CANARY not in str(cheap.requests) + traces(process, client, capfd, tmp_path)


def test_our_key_is_taken_out_of_errors_and_opens_only_some_paths(start, provider):
    def status(method, path):
        # Unlike httpx, this sends the path as it is written.
        with closing(http.client.HTTPConnection("127.0.0.1", client.base_url.port)) as connection:
            connection.request(method, f"/v1/{path}", "{}" if method == "POST" else None)
            return connection.getresponse().status

    client = start(CASCADE)[1]
    assert client.get("/v1/models").json() == client.get(f"{provider.url}/models").json()
    allowed = ["POST embeddings", "POST messages/count_tokens", "POST responses/input_tokens"]
    allowed += ["GET models", "GET models/org/large-1.5"]
    closed = ["GET files", "DELETE models/large", "GET embeddings", "GET chat/completions"]
    closed += ["GET responses/resp_1", "POST responses/resp_1/cancel", "POST embeddings/x"]
    closed += ["GET models/../files", "GET models/%2e%2e/files", "GET models/a%3Fb"]
    provider.requests.clear()
    assert {status(*one.split()) for one in closed} == {404}
    assert not provider.requests
    for one in allowed:
        status(*one.split())
    assert [one.path[4:] for one in provider.requests] == [one.split()[1] for one in allowed]
    assert all(OUR_KEY in one.headers.get("authorization", str(one)) for one in provider.requests)

    provider.script = lambda request: failure(401, f"Bad key in {request.headers}")
    for path in (*TOOLS, "/v1/embeddings"):
        for more in ({}, {"stream": True}, {"model": "small"}):
            said = ask(client, path, **more).text
            assert ("Bad key" in said, "[hidden]" in said, OUR_KEY in said) == (True, True, False)


@pytest.mark.parametrize("variable", ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"])
def test_it_refuses_to_be_its_own_provider(provider, cli, tmp_path, monkeypatch, variable):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv(variable, f"http://localhost:{port}" + "/v1" * ("OPENAI" in variable))
    (tmp_path / "task.toml").write_text(CASCADE)
    done = cli("serve", "task.toml", "--gamma", 0.9, "--port", port, status=2, timeout=30)
    assert "would call itself" in done.stderr


def test_settings_that_vary_within_an_application_do_not_split_it(start):
    client = start(CASCADE)[1]
    for k in range(15):
        varying = {"top_p": 1 - k / 100, "temperature": k / 10, "metadata": {"user_id": f"u{k}"}}
        ask(client, CHAT, max_tokens=50 + k, seed=k, session_id=f"s{k}", user=f"u{k}", **varying)
        ask(client, RESPONSES, max_output_tokens=50 + k, prompt_cache_key=f"s{k}", **varying)
        ask(client, MESSAGES, max_tokens=50 + k, stop_sequences=[str(k)], **varying)
    for path in TOOLS:
        ask(client, path, tools=TOOLS[path])

    def counts():
        return {one["name"]: one["requests"] for one in client.get("/status").json()["processes"]}

    wait_until(lambda: sum(counts().values()) == 48)
    assert counts() == {"large": 45, "large, tools: add": 3}


@pytest.mark.parametrize("fault", ["error", "silence"])
@pytest.mark.parametrize("is_fixed", [False, True], ids=["task", "policy"])
def test_a_failing_cheap_stage_is_soon_left_out(start, provider, db, is_fixed, fault):
    served = CASCADE.replace('"small",', '"small", timeout = 0.3,')
    if is_fixed:
        (path := db.with_name("task.toml")).write_text(f'rule.require = "same"\n{served}')
        asked = [{"messages": [{"role": "user", "content": f"Q{k}"}]} for k in range(9)]
        confgen.collect(load_task(path), asked, db)
        served = confgen.calibrate(confgen.read(db), 0.8)
    client = start(served, *["--task", "task.toml"] * is_fixed)[1]
    wait_until(lambda: any(ask(client).json()["model"] == "small" for _ in range(20)))
    broken = failure(500) if fault == "error" else Reply(pause=threading.Event())
    provider.script = lambda request: broken if request.model == "small" else Reply()
    provider.requests.clear()
    assert {ask(client).json()["model"] for _ in range(40)} == {"large"}
    # However slow this machine is, the trials are 1, 2, 4, 8 and 16 requests apart.
    assert 0 < sum(one.model == "small" for one in provider.requests) <= FAILURES + 5


def test_a_full_disk_fails_no_request(start, tmp_path):
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("needs Linux, to limit another process")
    process, client = start(CASCADE)
    hard = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)[1]
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, hard))
    replies = [ask(client) for _ in range(100)]
    assert {reply.status_code for reply in replies} == {200}
    assert "small" in {reply.json()["model"] for reply in replies}
    with closing(sqlite3.connect(tmp_path / "live.db")) as store:
        assert store.execute("SELECT count(*) FROM full_runs").fetchone() == (0,)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (hard, hard))
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    assert start(CASCADE)[1].get("/status").json()["processes"][0]["requests"] == 100


def test_the_bytes_in_flight_are_bounded(start, provider):
    size, client = 32 << 20, start(CASCADE)[1]
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n".encode()
    with ExitStack() as uploads:
        for _ in range(MOST_IN_FLIGHT // size):
            upload = uploads.enter_context(
                socket.create_connection(("127.0.0.1", client.base_url.port))
            )
            upload.sendall(head + bytes(size - 1000))
        wait_until(lambda: client.post("/v1/select", content=bytes(9000)).status_code == 503)
        busy = ask(client, question="x" * 9000)
        assert (busy.status_code, busy.headers["retry-after"]) == (503, "1")
        # A body that fits in what is left is still served.
        assert ask(client).status_code == client.get("/health").status_code == 200
    wait_until(lambda: ask(client, question="x" * 9000).status_code == 200)
