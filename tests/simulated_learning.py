"""Simulated tickets, models and an encoder, for tasks with a student, a router or a judge."""

import asyncio
import itertools
import json
import random
import re
import socket
import zlib
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2
import numpy as np
import uvicorn

import confgen
from confgen import loop
from confgen.formats.store import Store
from confgen.gateway.app import gateway_app
from confgen.gateway.relay import Relay
from confgen.http_server import Guard

TOPICS = "card", "loan", "refund"
PRICES = {"small": {"input": 0.5, "output": 1}, "large": {"input": 10, "output": 30}}
STUDENT, AS_GOOD = {"student": True}, {"require": "as-good"}


def bag_of_words(texts):
    vectors = np.full((len(texts), 64), 1e-3, np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        for word in set(re.findall("[a-z]+", text.lower())):
            vector[zlib.crc32(word.encode()) % 64] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class InOrder(Executor):
    """Reads each request at once, so that no race between threads decides who gets which coin."""

    def submit(self, work, *arguments):
        (done := Future()).set_result(work(*arguments))
        return done


def make_repeatable(monkeypatch, encode=bag_of_words):
    """Seed every coin, and stand in for the encoder unless `encode` is None."""
    seeds = itertools.count()
    seeded = SimpleNamespace(Random=lambda: random.Random(next(seeds)))
    monkeypatch.setattr("confgen.online.process.random", seeded)
    monkeypatch.setattr("confgen.online.learned_stages.random", random.Random(0))
    monkeypatch.setattr("confgen.online.process.GAMMAS", ())  # Each takes a simulation.
    if encode:
        monkeypatch.setattr("confgen.online.learned_stages.reading_threads", InOrder)
        monkeypatch.setattr("confgen.online.learned.features._BUCKETS", 1024)
        for module in ("learned.features", "full_runs"):
            monkeypatch.setattr(f"confgen.online.{module}.load_encoder", lambda _: encode)


def ticket(number):
    """One in four is hard, and says so."""
    return f"{'hard' if number % 4 == 3 else 'my'} {TOPICS[number % 3]} case {number}"


def tickets(count, start=0):
    return [*map(ticket, range(start, start + count))]


def topic(text):
    return next((word for word in TOPICS if word in text), "none")


def luck(text, purpose=""):
    return random.Random(f"{purpose} {text}").random()


def text_of(messages):
    return "\n".join(message["content"] for message in messages)


def model(name, answer, bill=None, price="large"):
    """Describe a model that gives `answer(prompt)`, and adds each call to the list `bill`."""

    async def generate(messages):
        reply = answer(prompt := text_of(messages))
        reply = confgen.Reply(reply) if isinstance(reply, str) else reply
        tokens = {"tokens": len(reply.text) // 4 + 1, "prompt_tokens": len(prompt) // 4 + 1}
        if bill is not None:
            cost = rates["input"] * tokens["prompt_tokens"] + rates["output"] * tokens["tokens"]
            bill.append(SimpleNamespace(model=name, prompt=prompt, cost=cost / 1e6))
        return confgen.Reply(**vars(reply) | tokens)

    rates = PRICES.get(name, PRICES[price])
    return {"function": generate, "name": name, "price": rates, "concurrency": 4}


def student_task(answer=topic, bill=None, **sections):
    return confgen.Task(stage=[STUDENT, {"model": model("large", answer, bill)}], **sections)


def prose(name, text, is_poor=False):
    return f"{'Poor' if is_poor else 'Fine'} words of {name} on {text}." + " And more." * 40


def small_prose(text):
    return prose("small", text, "hard" in text)


async def fair_function(example, output, full_output):
    return "Poor" not in output


def shown_to_judge(question):
    """Read a judge's question: its data, the replies by their numbers, and the tie's number."""
    data = json.loads(question.split("\n\n")[1])
    replies = {name.split()[1]: text for name, text in data.items() if name != "conversation"}
    return data, replies, re.findall(r"\d+", question)[-1]


def fair_verdict(question):
    _, replies, tie = shown_to_judge(question)
    return next((number for number, text in replies.items() if "Poor" in text), tie)


def prose_task(small=small_prose, scorer="router", judge=fair_function, bill=None, **sections):
    """Without a `judge`, the large model is a fair one."""

    def large(text):
        return fair_verdict(text) if text.startswith("Compare two") else prose("large", text)

    cheap = {"model": model("small", small, bill)} | ({"scorer": scorer} if scorer else {})
    stages = [cheap, {"model": model("large", large, bill)}]
    return confgen.Task(stage=stages, judge=judge, rule=AS_GOOD, **sections)


def settle(live):
    """Wait for the checks, verdicts and fits that go on after a reply."""
    loop.blocking(live._shared.running.wind_up(60))


def send(live, inputs, at_once=1, settles=True, **settings):
    async def work():
        answers = []
        for start in range(0, len(inputs), at_once):
            some = inputs[start : start + at_once]
            answers += await asyncio.gather(*(live.acall(one, **settings) for one in some))
            if settles:
                await live._shared.running.wind_up(60)
        return answers

    return loop.blocking(asyncio.wait_for(work(), 120))


def share_of(stage, answers):
    return np.mean([answer.stage == stage for answer in answers])


def figures(live):
    (process,) = live.status()["processes"]
    return process


def stored_bytes(db):
    return b"".join(path.read_bytes() for path in db.parent.glob(f"{db.name}*"))


def logged(db):
    """List the item that each row of a file got, in the order of the rows."""
    with Store(db, reading=True) as store:
        rows = [store.items(row) for row in store.questions(done=True)]
    picked = (next(item for item in items if item.columns["picked"]) for items in rows)
    return [SimpleNamespace(output=item.output, stage=item.columns["stage"]) for item in picked]


@contextmanager
def gateway(task, gamma, store, client_keys=False, **options):
    """Serve in this process, where the encoder is patched and fits can be waited for."""
    with (
        confgen.SelfCalibrating(task, gamma, store, **options) as live,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        app = Guard(gateway_app(relay := Relay(live, client_keys)), (), None, 1 << 20)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="off"))
        serving = asyncio.run_coroutine_threadsafe(server.serve([listener]), loop._loop())
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx2.Client(base_url=url, timeout=60, verify=False) as client:

                def post(path, body, key="key", settles=True):
                    name = "x-api-key" if path.endswith("/messages") else "authorization"
                    response = client.post(path, json=body, headers={name: key})
                    if settles:
                        settle(live)
                    return response

                yield SimpleNamespace(live=live, url=url, client=client, post=post)
        finally:
            server.should_exit = True
            serving.result()
            loop.blocking(live._shared.running.wind_up(0))
            loop.blocking(relay.close())
