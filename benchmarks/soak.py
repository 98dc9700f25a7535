"""A million requests through one `confgen serve`, with faults injected throughout.

CONFGEN_SOAK sets another number. The traffic is simulated. The clients and the stand-in provider
share this process, and speak bare HTTP so as to leave the processors to the gateway. A request's
number decides its answers and its faults, so the truth is known without asking the gateway.
"""

import asyncio
import json
import math
import os
import random
import re
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import httptools
import uvloop
from tables import ROOT, markdown

sys.path.append(str(ROOT / "tests"))
from fake_provider import CHAT, EVENTS, MESSAGES, RESPONSES, WHOLE, Reply, Request, failure

REQUESTS, ROWS = int(os.environ.get("CONFGEN_SOAK", 1_000_000)), 5
GAMMA, AT_ONCE, APPLICATIONS, PATIENCE, LOCKED = 0.95, 32, 3, 60, 8
LABELS = ("billing", "delivery", "returns", "other")
PRICES = {"small": (0.2, 1), "large": (2, 10)}
"""For a million tokens of input, and of output."""
TASK = "prompt.passthrough = true\n" + "".join(
    f'[[stage]]\nmodel.name = "{name}"\nprice = {{ input = {price[0]}, output = {price[1]} }}\n'
    for name, price in PRICES.items()
)
CYCLE = min(REQUESTS, 50_000)
SPELLS = {"small 500": 10, "small hangs": 20, "small breaks": 40}
SPELLS |= {"large 429": 55, "large 500": 65, "clients leave": 85}
"""Each takes that hundredth of every cycle. In every other cycle, it strikes only half the time."""
LOCK_AT, SIGTERM_AT, KILL_AT = 0.45, 0.3, 0.7
"""The first is a share of every cycle, and the others of the whole."""
SWAP_AT = {"small": 0.5, "large": 0.9}
ANSWER = re.compile(rf'"(?:content|text|delta)": ?"({"|".join(LABELS)})"'.encode())
ENDS = {CHAT: b"[DONE]", RESPONSES: b"response.completed", MESSAGES: b"message_stop"}


class Ticket(NamedTuple):
    answers: dict
    confidence: float
    """The small model's chance of being right, which it overstates after its swap."""
    tokens: int
    fault: str | None


@lru_cache(4096)
def ticket(number, has_faults):
    rng, (cycle, at) = random.Random(number), divmod(number, CYCLE)
    truth, wrong = rng.sample(LABELS, 2)
    confidence = max(round(rng.betavariate(4, 0.4), 2), 0.01)
    is_right = rng.random() < confidence ** (1 + is_swapped("small", number, has_faults))
    fault = next((name for name, spell in SPELLS.items() if spell == 100 * at // CYCLE), None)
    strikes = has_faults and (cycle % 2 == 0 or rng.random() < 0.5)
    answers = {"large": truth, "small": truth if is_right else wrong}
    return Ticket(answers, confidence, rng.choice((100, 200, 400, 1600)), strikes and fault)


def is_swapped(model, number, has_faults):
    return has_faults and number >= SWAP_AT[model] * REQUESTS


def cost(model, tokens):
    return (tokens * PRICES[model][0] + 2 * PRICES[model][1]) / 1e6


def http(start, body, kind="application/json"):
    return f"{start}\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


@cache
def written(path, model, is_stream, answer, confidence, tokens):
    """A reply's body and its type. With no confidence, it has no log-probabilities."""
    body = {"model": model, "logprobs": bool(confidence), "stream_options": {"include_usage": True}}
    reply = Reply(answer, logprob=math.log(confidence or 1), input_tokens=tokens)
    whole = WHOLE[path](request := Request(path, {}, body), [reply], "0")
    if not is_stream:
        return json.dumps(whole), "application/json"
    events = [
        f"event: {event.get('type')}\n" * ("type" in event) + f"data: {json.dumps(event)}\n\n"
        for event in EVENTS[path](request, whole)
    ]
    return "".join(events) + "data: [DONE]\n\n" * (path == CHAT), "text/event-stream"


class Peer(asyncio.Protocol):
    """One end of a connection, which collects each message's body."""

    def connection_made(self, transport):
        self.transport, self.parser, self.body = transport, self.parser_type(self), b""

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, body):
        self.body += body


class StandIn(Peer):
    """It bills every reply that is whole, whether or not anyone waits for it."""

    parser_type = httptools.HttpRequestParser

    def __init__(self, run):
        self.run = run

    def on_url(self, url):
        self.path, self.body = url.decode(), b""

    def on_message_complete(self):
        run, body = self.run, json.loads(self.body)
        model, number = body["model"], int(re.search(rb"Ticket (\d+)", self.body)[1])
        own = ticket(number, run.has_faults)
        who, _, how = (own.fault or "").partition(" ")
        if who == model and how.isdigit():
            run.given[model, number] = int(how)
            self.send(http(f"HTTP/1.1 {how} Failed", json.dumps(failure(int(how)).body)))
            return
        is_scored = model == "small" and Request(self.path, {}, body).wants_logprobs
        name = f"{model}-{1 + is_swapped(model, number, run.has_faults)}"
        said = own.answers[model], is_scored and own.confidence, own.tokens
        text, kind = written(self.path, name, bool(body.get("stream")), *said)
        reply, later = http("HTTP/1.1 200 OK", text, kind), asyncio.get_running_loop().call_later
        if who != model:
            run.bill += cost(model, own.tokens)
            later(0.2, self.send, reply) if how == "leave" else self.send(reply)
        elif how == "hangs":
            later(20, self.transport.close)
        elif number % 2:
            self.send(http("HTTP/1.1 200 OK", text[: len(text) // 2], kind))
        else:
            self.send(reply[: -len(text) // 2])
            self.transport.close()

    def send(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)


class Connection(Peer):
    """A client's. Its result is a status and a body; the status is 0 if the reply broke off."""

    parser_type, result = httptools.HttpResponseParser, None

    def ask(self, path, body="", patience=PATIENCE):
        loop = asyncio.get_running_loop()
        self.result, self.body = loop.create_future(), b""
        self.timer = loop.call_later(patience, self.transport.abort)
        start = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nhost: 127.0.0.1"
        self.transport.write(http(start, body))
        return self.result

    def on_message_complete(self):
        self.end(self.parser.get_status_code())
        if not self.parser.should_keep_alive():
            self.transport.close()

    def connection_lost(self, error):
        self.end(0)

    def end(self, status):
        if self.result and not self.result.done():
            self.timer.cancel()
            self.result.set_result((status, self.body))


class Gateway(NamedTuple):
    process: asyncio.subprocess.Process
    port: int

    async def connect(self):
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(Connection, "127.0.0.1", self.port))[1]

    async def get(self, path):
        with closing((connection := await self.connect()).transport):
            return json.loads((await connection.ask(path))[1])


def request(number):
    """Three in five are Chat Completions, and one in seven is streamed."""
    path = (CHAT, CHAT, CHAT, RESPONSES, MESSAGES)[number % 5]
    system, text = f"You are application {number % APPLICATIONS}.", f"Ticket {number}"
    user = {"role": "user", "content": text}
    body = {
        CHAT: {"messages": [{"role": "system", "content": system}, user]},
        RESPONSES: {"instructions": system, "input": text},
        MESSAGES: {"system": system, "messages": [user], "max_tokens": 100},
    }[path]
    return path, {"model": "large"} | body | ({} if number % 7 else {"stream": True})


class Run:
    """The stand-in's books, and the gateways in front of it."""

    def __init__(self, folder, has_faults):
        self.folder, self.has_faults = Path(folder), has_faults
        self.bill, self.given, self.gateways, self.upstream = 0, {}, [], ""

    async def start(self, store):
        env = os.environ | {"OPENAI_BASE_URL": f"{self.upstream}/v1", "OPENAI_API_KEY": "none"}
        env |= {"ANTHROPIC_BASE_URL": self.upstream, "ANTHROPIC_API_KEY": "none"}
        serve = f"-m confgen serve task.toml --gamma {GAMMA} --port 0 --store {store}".split()
        with (self.folder / "log").open("a") as log:
            options = {"cwd": self.folder, "env": env, "stdout": -1, "stderr": log}
            process = await asyncio.create_subprocess_exec(sys.executable, *serve, **options)
        if not (port := re.search(rb"http://[\d.]+:(\d+)", await process.stdout.readline())):
            raise RuntimeError((self.folder / "log").read_text()[-2000:])
        self.gateways.append(gateway := Gateway(process, int(port[1])))
        return gateway


@asynccontextmanager
async def running(has_faults):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.toml").write_text(TASK)
        run, loop = Run(folder, has_faults), asyncio.get_running_loop()
        with closing(await loop.create_server(lambda: StandIn(run), "127.0.0.1", 0)) as server:
            run.upstream = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            try:
                yield run
            finally:
                for gateway in run.gateways:
                    with suppress(ProcessLookupError):
                        gateway.process.kill()
                    await gateway.process.wait()


class Soak:
    """Its clients wait while no gateway is ready, as behind a load balancer."""

    def __init__(self, run, gateway):
        self.run, self.gateway, self.killed = run, gateway, None
        self.is_ready, self.counts, self.errors = asyncio.Event(), Counter(), Counter()
        self.is_ready.set()

    async def client(self, numbers):
        connection = None
        for number in numbers:
            await self.is_ready.wait()
            gateway, own, (path, body) = self.gateway, ticket(number, True), request(number)
            leaves, status, reply = own.fault == "clients leave", 0, b""
            with suppress(OSError):
                if not connection or connection.transport.is_closing():
                    connection = await gateway.connect()
                status, reply = await connection.ask(
                    path, json.dumps(body), 0.1 if leaves else PATIENCE
                )
            is_whole = status == 200 and (not body.get("stream") or ENDS[path] in reply)
            is_promised = own.fault not in ("large 429", "large 500")
            self.counts.update(sent=1, direct=is_promised * cost("large", own.tokens))
            if is_whole and (answer := ANSWER.search(reply)):
                agrees = answer[1].decode() == own.answers["large"]
                self.counts.update(answered=is_promised, agreed=is_promised and agrees)
            elif status == self.run.given.get(("large", number)):
                self.counts["passed on"] += 1
            elif gateway is self.killed and not status:
                self.counts["killed"] += 1
            elif status or not leaves:
                self.errors[f"{status} {path} stream={'stream' in body}, {own.fault}"] += 1
        if connection:
            connection.transport.close()

    async def until(self, sent):
        while self.counts["sent"] < sent:
            await asyncio.sleep(0.05)

    async def lock(self):
        for start in range(0, REQUESTS, CYCLE):
            await self.until(start + LOCK_AT * CYCLE)
            await self.is_ready.wait()
            with closing(sqlite3.connect(self.run.folder / "live.db", timeout=10)) as db:
                db.execute("BEGIN IMMEDIATE")
                await asyncio.sleep(LOCKED)

    async def restart(self):
        await self.until(SIGTERM_AT * REQUESTS)
        await self.gateway.get("/ready")
        self.gateway.process.terminate()
        while (await self.gateway.get("/ready"))["status"] == "ready":
            await asyncio.sleep(0.1)
        await self.replace()
        await self.until(KILL_AT * REQUESTS)
        self.killed = self.gateway
        self.gateway.process.kill()
        await self.replace()

    async def replace(self):
        self.is_ready.clear()
        await self.gateway.process.wait()
        self.gateway = await self.run.start("live.db")
        self.is_ready.set()

    async def row(self):
        await self.is_ready.wait()
        status, counts = await self.gateway.get("/status"), self.counts
        known = [one for one in status["processes"] if one["agreement"] is not None]
        shown = sum(one["agreement"] * one["requests"] for one in known)
        shown /= sum(one["requests"] for one in known)
        ((_, money),) = status["totals"]["money"].items()
        memory = Path(f"/proc/{self.gateway.process.pid}/status").read_text()
        stored = sum(path.stat().st_size for path in self.run.folder.glob("live.db*"))
        return [
            *(f"{count:,}" for count in (counts["sent"], self.errors.total())),
            *(f"{counts[name]:,}" for name in ("passed on", "killed")),
            f"{int(re.search(r'VmRSS:(.+)kB', memory)[1]) / 1000:.0f} MB",
            f"{stored / 1e6:.1f} MB",
            f"{counts['agreed'] / counts['answered']:.4f} / {shown:.4f}",
            f"${counts['direct'] - self.run.bill:,.2f} / ${money['saved']:,.2f}",
            f"${counts['direct']:,.2f}",
        ]


async def measure():
    header = ["requests", "errors of the gateway", "the provider's own", "in flight at the kill"]
    header += ["memory", "store", "agreement: true / shown", "saved: true / shown", "direct bill"]
    lines, began = [header], time.monotonic()
    async with running(has_faults=True) as run:
        soak = Soak(run, await run.start("live.db"))
        async with asyncio.TaskGroup() as faults:
            faults.create_task(soak.lock())
            faults.create_task(soak.restart())
            for row in range(ROWS):
                numbers = iter(range(row * REQUESTS // ROWS, (row + 1) * REQUESTS // ROWS))
                await asyncio.gather(*(soak.client(numbers) for _ in range(AT_ONCE)))
                lines.append(await soak.row())
                print(f"{time.monotonic() - began:.0f} s", *lines[-1], sep=" | ", file=sys.stderr)
        logged = Counter(re.sub(r"\d+", "N", (run.folder / "log").read_text()).splitlines())
    for said, count in [*soak.errors.items(), *logged.most_common(20)]:
        print(f"{count:7,} × {said}", file=sys.stderr)
    return lines


def sections(docs):
    return {"soak": markdown(uvloop.run(measure()))}
