"""`as-good` with a router, streamed through `confgen serve` to a real llama-server."""

import json
import signal
import time
from urllib.request import urlopen

import pytest

from confgen.formats.live_store import WHOLE, LiveStore

openai = pytest.importorskip("openai")
pytestmark = [pytest.mark.model, pytest.mark.slow]

TASK = """prompt.passthrough = true
rule.require = "as-good"
judge.sampling.max_tokens = 8
[[stage]]
model = { name = "small", price = { input = 1, output = 1 } }
scorer = "router"
[[stage]]
model = { name = "large", price = { input = 3, output = 3 } }
"""


def wait_until_counted(address, requests):
    """Wait for the judge, which works after each reply and would be cut short by Ctrl-C."""
    deadline = time.monotonic() + 120
    while True:
        with urlopen(f"{address}/status") as reply:
            if json.load(reply)["totals"]["requests"] == requests:
                return
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_streamed_replies_are_judged_and_the_judge_is_billed(llama, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", llama)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    (tmp_path / "task.toml").write_text(TASK)
    process, address = server("serve", "task.toml", "--gamma", 0.9, "--keep-text")
    received = {}
    with openai.OpenAI(base_url=f"{address}/v1", max_retries=0) as client:
        for topic in ("rain", "chess", "bees"):
            messages = [{"role": "user", "content": (prompt := f"Write a poem about {topic}.")}]
            stream = client.chat.completions.create(
                model="large", messages=messages, max_tokens=12, temperature=1, stream=True
            )
            # The client did not ask for usage, so no chunk may come without a choice.
            choices = [chunk.choices[0] for chunk in stream]
            assert choices[-1].finish_reason
            received[prompt] = [choice.delta.content for choice in choices if choice.delta.content]
            assert len(received[prompt]) > 1
    wait_until_counted(address, 3)
    process.send_signal(signal.SIGINT)
    process.wait()
    with LiveStore(tmp_path / "task.live.db", reading=True) as store:
        ((key, parts),) = [pair for pair in store.processes().items() if pair[0] != WHOLE]
        kept = {text["input"]: text["outputs"] for _, _, text in store.runs(key) if text}
    # With no credit yet, each client gets the full run, and that is what the judge compared with.
    assert {prompt: full.strip() for prompt, (_, full) in kept.items()} == {
        prompt: "".join(pieces).strip() for prompt, pieces in received.items()
    }
    totals = parts["totals"]
    assert totals["judged"] == totals["requests"] == 3
    assert totals["money"]["USD"]["cost"] > 2 * totals["money"]["USD"]["full_cost"] > 0
