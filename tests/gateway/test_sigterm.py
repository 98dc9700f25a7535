"""SIGTERM: /ready fails first, replies that are under way end, and then the store is closed."""

import http.client
import json
import re
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest
from fake_provider import CHAT, Provider, Reply
from simulated_bills import Traffic

import confgen
from confgen.tasks.loading import load_task

pytestmark = pytest.mark.slow
GRACE, NOTICE = 0.6, 2
"""Shorter than the real ones. Ctrl-C would end everything after twice the grace and 2 seconds."""
HURRIED = f"""from confgen import http_server, loop
from confgen.cli.main import main
loop.GRACE, http_server._NOTICE = {GRACE}, {NOTICE}
main()"""


class Gateway:
    def __init__(self, process, resume):
        self.process, self.resume = process, resume
        self.address = re.search(r"http://([\d.:]+)", process.stdout.readline())[1]

    def connect(self):
        return closing(http.client.HTTPConnection(self.address, timeout=30))

    def status_of(self, path):
        with self.connect() as connection:
            connection.request("GET", path)
            return connection.getresponse().status

    def stop(self):
        """Send SIGTERM, as a load balancer looks on."""
        assert self.status_of("/ready") == 200
        self.process.terminate()
        deadline = time.monotonic() + NOTICE
        while self.status_of("/ready") != 503:
            assert time.monotonic() < deadline


def ask(connection, **more):
    connection.request("POST", CHAT, json.dumps(Traffic().request(0) | more))
    return connection.getresponse()


@pytest.fixture
def gateway(tmp_path, monkeypatch):
    resume = threading.Event()

    def script(request):
        return Reply("One two", pause=resume if request.body.get("stream") else None)

    (tmp_path / "task.toml").write_text(Traffic().task_file())
    serve = [sys.executable, "-c", HURRIED, "serve", "task.toml", "--gamma=0.9", "--port=0"]
    with Provider(script).running() as provider:
        for name in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{name}_BASE_URL", provider.url)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(serve, cwd=tmp_path, **pipes) as process:
            try:
                yield Gateway(process, resume)
            finally:
                process.kill()
            assert "Traceback" not in (said := process.stderr.read()), said


def assert_closed_in_order(folder, requests):
    assert {path.name for path in folder.iterdir()} == {"task.toml", "task.live.db"}
    task = load_task(folder / "task.toml")
    with confgen.SelfCalibrating(task, 0.9, folder / "task.live.db") as model:
        status = model.status()
    assert (status["totals"]["requests"], status["events"]) == (requests, [])
    assert "allowance of 100 " in (status["processes"][0]["promise"] or model.promise)


def test_requests_are_answered_during_the_notice_and_a_long_stream_ends(gateway, tmp_path):
    with gateway.connect() as streaming, gateway.connect() as kept:
        stream, sent = ask(streaming, stream=True), 2
        assert stream.readline().startswith(b"data:")
        assert b"One two" in ask(kept).read()
        gateway.stop()
        # A client that is told to connect again has no connection left to lose.
        while kept.sock:
            assert b"One two" in ask(kept).read()
            sent += 1
        assert gateway.status_of("/health") == 200
        time.sleep(NOTICE + 2 * GRACE + 2.5)
        with pytest.raises(ConnectionRefusedError):
            gateway.status_of("/health")
        gateway.resume.set()
        assert re.search(rb'" two".*data: \[DONE\]', stream.read(), re.DOTALL)
    assert gateway.process.wait(10) == 0
    assert_closed_in_order(tmp_path, sent)


def test_a_second_signal_does_not_wait_for_a_stream(gateway, tmp_path):
    with gateway.connect() as streaming:
        stream = ask(streaming, stream=True)
        gateway.stop()
        gateway.process.terminate()
        assert gateway.process.wait(10) == 0
        with pytest.raises(http.client.IncompleteRead):
            stream.read()
    assert_closed_in_order(tmp_path, 1)
