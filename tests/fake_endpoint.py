"""An OpenAI-compatible endpoint on loopback that injects faults. Its answers are simulated.

A reply depends only on the messages and the seed. Run as a script, it serves for the benchmarks.
"""

import asyncio
import contextlib
import itertools
import random
import re
import socket
import sys
import threading
from dataclasses import dataclass, field

from aiohttp import web

FAULTS = ("429", "500", "time-out", "no logprobs", "garbage")


@dataclass
class Fake:
    latency: float = 0.0
    failing: float = 0.0
    """The share of the calls that meet one of `faults`."""
    faults: tuple[str, ...] = FAULTS
    ignores: tuple[str, ...] = ()
    record: bool = True
    model: str = "fake-1"
    script: object = None
    """From a request's body to a response in place of the usual one: JSON, or (status, JSON)."""
    url: str = ""
    requests: list = field(default_factory=list)
    keys: set = field(default_factory=set)
    headers: dict = field(default_factory=dict)
    answered: list = field(default_factory=list)
    in_flight: int = 0
    most_in_flight: int = 0
    luck: random.Random = field(default_factory=lambda: random.Random(0))
    serials: itertools.count = field(default_factory=itertools.count)

    @property
    def samples(self):
        """How many were asked for, in all the requests."""
        return sum(body.get("n", 1) for body in self.requests)

    async def complete(self, request):
        body = await request.json()
        if self.record:
            self.requests.append(body)
            self.keys.add(request.headers.get("Authorization"))
            self.headers.update(request.headers)
        fault = self.luck.choice(self.faults) if self.luck.random() < self.failing else None
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await asyncio.sleep(2 if fault == "time-out" else self.latency)
        finally:
            self.in_flight -= 1
        if scripted := self.script and self.script(body):
            status, content = scripted if isinstance(scripted, tuple) else (200, scripted)
            return web.json_response(content, status=status, headers={"retry-after-ms": "1"})
        if fault == "drip":
            await (response := web.StreamResponse()).prepare(request)
            while True:
                await response.write(b" ")
                await asyncio.sleep(0.02)
        if fault and fault.isdigit():
            error = {"message": f"fault {fault} for {request.headers.get('Authorization')}"}
            return web.json_response(
                {"error": error}, status=int(fault), headers={"retry-after-ms": "1"}
            )
        if fault == "garbage":
            return web.Response(text="<html>Bad gateway</html>")
        logprobs = (
            body.get("logprobs") and fault != "no logprobs" and "logprobs" not in self.ignores
        )
        seed = body.get("seed", self.luck.getrandbits(31))
        count = 1 if "n" in self.ignores else body.get("n", 1)
        choices = [
            choice(body["messages"][-1]["content"], seed + k, logprobs) for k in range(count)
        ]
        if self.record and not fault:
            self.answered.append((body["messages"][-1]["content"], seed))
        usage = {"prompt_tokens": 7, "completion_tokens": 1, "total_tokens": 8}
        head = {"id": f"chatcmpl-{next(self.serials)}", "model": self.model}
        return web.json_response(head | {"choices": choices, "usage": usage})

    async def serve(self, listener, stop):
        app = web.Application()
        app.router.add_post("/{path:.*}chat/completions", self.complete)
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True
        )
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        await asyncio.to_thread(stop.wait)
        await runner.cleanup()

    @contextlib.contextmanager
    def running(self):
        stop = threading.Event()
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
            self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            thread = threading.Thread(target=lambda: asyncio.run(self.serve(listener, stop)))
            thread.start()
            try:
                yield self
            finally:
                stop.set()
                thread.join()


def completion(content, finish="stop", tokens=(), **message):
    """`tokens` are (text, log-probability), with the likeliest alternatives if there are any."""
    logprobs = [
        {
            "token": text,
            "logprob": value,
            "top_logprobs": [{"token": t, "logprob": v} for t, v in top],
        }
        for text, value, *top in tokens
    ]
    one = {"message": {"content": content, **message}, "finish_reason": finish}
    return {"choices": [one | {"logprobs": {"content": logprobs}}]}


def choice(prompt, seed, logprobs):
    """To "Say 7": 7 about half the time, with a higher log-probability; now and then nothing."""
    rng = random.Random(f"{prompt}/{seed}")
    logprob, number = -rng.random(), re.search(r"\d+", prompt)
    if judged := re.search(r"Correct answer: (.*)\nProposed answer: (.*)", prompt):
        text = "Hard to say" if judged[2] == "odd" else "Yes." if judged[1] == judged[2] else "No"
    elif "Yes or No" in prompt:
        text = "Yes"
    elif "percentage" in prompt:
        text = rng.choice(["85%", "0.4", "no idea"])
    elif rng.random() < 0.5 and number:
        text = number[0]
    else:
        text, logprob = rng.choice([None, "wrong", "other", "worse"]), logprob - 0.6
    top = [{"token": "Yes", "logprob": logprob}, {"token": " no", "logprob": -1.0}]
    tokens = [{"token": text, "logprob": logprob, "top_logprobs": top}]
    return {
        "message": {"role": "assistant", "content": text},
        "finish_reason": "stop",
        "logprobs": {"content": tokens} if logprobs and text else None,
    }


if __name__ == "__main__":
    with Fake(latency=float(sys.argv[1]), record=False).running() as fake:
        print(fake.url, flush=True)
        sys.stdin.read()
