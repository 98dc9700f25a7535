"""What a gateway's status says when something is wrong, and its flags for production."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from fake_provider import CHAT, Reply, failure
from test_relay import CASCADE, TOOLS, VOTE, asking, wait_until
from test_safety import ask, provider, start  # noqa: F401

# ruff: noqa: F811


def status(client):
    return client.get("/status").json()


@pytest.mark.parametrize(("code", "advice"), [(401, "API key"), (429, "quota"), (503, "is up")])
def test_a_failing_stage_is_named_until_it_works(provider, start, code, advice):
    _, client = start(CASCADE)
    assert status(client)["state"] == "waiting"
    provider.script = lambda _: failure(code)
    ask(client)
    (fault,) = (now := status(client))["failing"]
    assert (now["state"], fault["stage"], fault["status"]) == ("failing", "large", code)
    assert advice in now["headline"]["to_do"]
    assert 'confgen_stage_failing{last="true",stage="large"} 1' in client.get("/metrics").text
    ask(client, n=2)  # It is only relayed.
    assert status(client)["failing"][0]["since"] == fault["since"]
    provider.script = lambda request: failure(code) if request.model == "small" else Reply()
    assert {ask(client).status_code for _ in range(5)} == {200}
    (fault,) = (now := status(client))["failing"]
    assert (now["state"], fault["stage"], fault["is_last"]) == ("degraded", "small", False)
    provider.script = lambda _: Reply()
    wait_until(lambda: ask(client) and not status(client)["failing"])


def test_a_clients_own_mistake_is_no_fault_of_a_stage(provider, start):
    _, client = start(CASCADE)
    provider.script = lambda _: failure(400)
    assert {ask(client).status_code for _ in range(5)} == {400}
    assert status(client)["failing"] == []


def test_abandoned_calls_are_counted_and_priced(provider, start):
    _, client = start(CASCADE)
    usual = {"input_tokens": 5000, "output_tokens": 300}
    provider.script = lambda _: Reply(**usual)
    for _ in range(5):
        ask(client)
    wait_until(lambda: status(client)["totals"]["requests"] == 5)
    provider.script = lambda _: Reply(pause=threading.Event(), **usual)
    client.timeout = 0.3
    for _ in range(5):
        with pytest.raises(httpx2.TimeoutException):
            ask(client)
    client.timeout = 30
    wait_until(lambda: status(client)["totals"]["requests"] == 10)
    totals, large = status(client)["totals"], (5000 * 10 + 300 * 40) / 1e6
    assert (totals["calls"], totals["abandoned"]) == (len(provider.requests), 5) == (15, 5)
    bill = {"requests": 10, "cost": 10.05 * large, "full_cost": 10 * large, "saved": -0.05 * large}
    assert totals["money"]["USD"] == pytest.approx(bill)


@pytest.mark.parametrize("task", [CASCADE, VOTE], ids=["cascade", "vote"])
def test_in_shadow_mode_no_client_waits_or_gets_another_reply(provider, start, task):
    def script(request):
        is_first = len([one for one in provider.requests if one.body == request.body]) == 1
        is_own = request.model == "large" and "n" not in request.body and is_first
        return Reply("Own") if is_own else Reply("Other", pause=hung)

    _, client = start(task, "--shadow", "--share", 0.5)
    hung, provider.script = threading.Event(), script
    for number in range(5):
        for path in TOOLS:
            for stream in (False, True):
                text = ask(client, path, f"Question {number} {stream}", stream=stream).text
                assert ("Own" in text, "Other" in text) == (True, False)
    assert len(provider.requests) > 30
    hung.set()
    wait_until(lambda: status(client)["totals"]["requests"] == 30)


def test_the_cap_and_what_was_relayed_survive_a_kill(provider, start):
    task = VOTE + "model.price = 0.01\n"
    process, client = start(task, "--max-extra-cost", 0.1)
    for _ in range(10):
        ask(client, CHAT)
    ask(client, n=2)
    before = status(client)
    wait_until(lambda: status(client)["replicas"][0]["seen"] > before["totals"]["time"] + 1)
    process.kill()
    process.wait()
    _, client = start(task, "--max-extra-cost", 0.1)
    assert [ask(client).json()["confgen"]["calls"] for _ in range(2)] == [1, 1]
    now = status(client)
    assert (now["state"], now["cap"], now["relayed"]) == (
        "capped",
        before["cap"],
        {"several choices": 1},
    )
    assert "killed" in now["events"][0]["reason"]


def test_one_clients_wrong_key_is_no_outage(provider, start):
    _, client = start(CASCADE, "--client-keys")
    provider.script = lambda _: failure(401)
    assert {ask(client).status_code for _ in range(5)} == {401}
    assert status(client)["failing"] == []


def test_a_request_that_all_stages_reject_is_no_fault_of_the_cheap_one(provider, start):
    _, client = start(CASCADE)
    for _ in range(150):
        ask(client)
    provider.script = lambda _: failure(400)
    provider.requests.clear()
    assert {ask(client).status_code for _ in range(8)} == {400}
    assert [request.model for request in provider.requests].count("small") >= 3
    assert status(client)["failing"] == []


def test_a_connection_that_its_server_has_dropped_fails_no_request(start, monkeypatch):
    class Dropping(BaseHTTPRequestHandler):
        """It promises to keep each connection, and hangs up on its second request."""

        protocol_version, is_used = "HTTP/1.1", False

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.close_connection, self.is_used = self.is_used, True
            if not self.close_connection:
                self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}")

    with ThreadingHTTPServer(("127.0.0.1", 0), Dropping) as upstream:
        threading.Thread(target=upstream.serve_forever).start()
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{upstream.server_port}")
        try:
            process, client = start(CASCADE)
            statuses = [
                client.post("/v1/messages/count_tokens", json={}).status_code for _ in range(4)
            ]
            process.kill()
        finally:
            upstream.shutdown()
    assert statuses == [200] * 4


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_stream_is_priced_by_its_usage_which_its_client_does_not_see(provider, start, is_refused):
    def script(request):
        if is_refused and "stream_options" in request.body:
            return failure(400, "Unknown field: stream_options")
        return Reply(output_tokens=3000, reasoning_tokens=2998)

    _, client = start(CASCADE)
    provider.script = script
    for number in range(1, 6):
        before = status(client)["totals"]["money"].get("USD", {"cost": 0})["cost"]
        reply = ask(client, stream=True)
        assert (reply.status_code, "Lima" in reply.text, "usage" in reply.text) == (
            200,
            True,
            False,
        )
        wait_until(lambda: status(client)["totals"]["requests"] == number)  # noqa: B023
    spent = status(client)["totals"]["money"]["USD"]["cost"] - before
    assert is_refused or spent == pytest.approx(1.01 * (10 * 10 + 3000 * 40) / 1e6)


def test_a_last_stage_that_hangs_is_failing(provider, start):
    _, client = start(CASCADE, "--shadow")
    ask(client)
    provider.script = lambda _: Reply(pause=threading.Event())
    for _ in range(3):
        with pytest.raises(httpx2.TimeoutException):
            client.post(CHAT, json=asking(CHAT, "large", "Q"), timeout=0.1)
    wait_until(lambda: status(client)["state"] == "failing")
    provider.script = lambda _: Reply()
    ask(client)
    assert not any(fault["is_last"] for fault in status(client)["failing"])


def test_a_model_that_a_client_has_misspelt_is_no_outage(provider, start):
    _, client = start(CASCADE)
    provider.script = lambda _: failure(404)
    assert {ask(client, model="lagre").status_code for _ in range(4)} == {404}
    assert status(client)["failing"] == []


def test_a_token_from_a_file_may_end_in_a_newline(start, monkeypatch):
    monkeypatch.setenv("CONFGEN_TOKEN", "client-key\n")
    assert start(CASCADE)[1].get("/status").status_code == 200


def test_a_vote_returns_its_winner_from_a_server_that_ignores_n(provider, start):
    _, client = start(VOTE)
    said = iter(["Cusco"])
    provider.ignores_n, provider.script = True, lambda _: Reply(next(said, "Lima"))
    assert [one["message"]["content"] for one in ask(client).json()["choices"]] == ["Lima"]
