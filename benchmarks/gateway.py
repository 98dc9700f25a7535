"""What `confgen serve` adds to a simulated provider, beside the LiteLLM proxy.

Install `litellm[proxy]` in an environment of its own, and put its `litellm` command on the PATH or
in the variable CONFGEN_LITELLM. Without it, that column is left out. Memory is read from /proc.
"""

import asyncio
import itertools
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import aiohttp
from tables import ROOT, markdown

TIMED, LOAD_SECONDS, LOAD, CROWD, CROWD_REQUESTS, LARGE_MB = 400, 5, 32, 200, 1000, 30
CASCADE = """prompt.passthrough = true
[[stage]]
model = { name = "small", price = { input = 0.1, output = 0.4 } }
[[stage]]
model = { name = "large", price = { input = 10, output = 40 } }
"""
BUNDLED = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
"""The files that LiteLLM would download unless it is told to use its own copies."""
LITELLM_ENV = {f"LITELLM_LOCAL_{name}": "True" for name in BUNDLED.split()}
LITELLM_ENV |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
KEY = f"sk-{secrets.token_hex(32)}"
"""LiteLLM does not start without a key for its clients. Every request carries it."""
NUMBERS, DIFFICULTIES = itertools.count(), itertools.cycle(["Easy", "Easy", "Hard"])


@dataclass(frozen=True)
class Server:
    url: str
    """It ends in /v1."""
    pid: int


@dataclass(frozen=True)
class Result:
    seconds: float
    """To the whole reply, or to a stream's first token."""
    model: str | None
    """The one that answered, or None after an error."""


@contextmanager
def running(*command, upstream="", **options):
    env = os.environ | LITELLM_ENV | {"OPENAI_BASE_URL": upstream, "OPENAI_API_KEY": "none"}
    env |= {"ANTHROPIC_BASE_URL": upstream, "ANTHROPIC_API_KEY": "none"}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def announced(*arguments, **options):
    """A Python program that prints its address first."""
    with running(sys.executable, *arguments, stdout=subprocess.PIPE, **options) as process:
        address = re.search(r"http://[\d.:]+", process.stdout.readline())[0]
        yield Server(f"{address}/v1", process.pid)


@contextmanager
def confgen(upstream):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.toml").write_text(CASCADE)
        serve = "-m confgen serve task.toml --gamma 0.95 --store live.db --port 0"
        with announced(*serve.split(), upstream=upstream, cwd=folder) as server:
            yield server


@contextmanager
def litellm(command, upstream):
    """One worker, with no database, callbacks, retries or log of requests."""
    reached = {"api_base": upstream, "api_key": "none"}
    config = {
        "model_list": [
            {"model_name": name, "litellm_params": reached | {"model": f"openai/{name}"}}
            for name in ("large", "embedder")
        ],
        "general_settings": {"master_key": KEY},
        "litellm_settings": {"telemetry": False, "num_retries": 0},
    }
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.yaml").write_text(json.dumps(config))
        Path(folder, "log.json").write_text('{"version": 1}')
        options = f"--config config.yaml --log_config log.json --host 127.0.0.1 --port {port}"
        more = {"upstream": upstream, "cwd": folder, "stdout": subprocess.DEVNULL}
        with running(command, *options.split(), "--num_workers", "1", **more) as process:
            deadline = time.monotonic() + 90
            while not is_up(f"http://127.0.0.1:{port}/health/liveliness"):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command} did not start; its errors are above.")
                time.sleep(0.2)
            yield Server(f"http://127.0.0.1:{port}/v1", process.pid)


def is_up(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=1):
        return True
    return False


def chat(text, **more):
    """The stand-in's cheap model is wrong on "Hard", and every model takes 0.1 s on "Slow"."""
    messages = [{"role": "user", "content": f"{text} {next(NUMBERS)}"}]
    return "chat/completions", {"model": "large", "messages": messages, **more}


def embedding():
    return "embeddings", {"model": "embedder", "input": f"Text {next(NUMBERS)}"}


def last(**more):
    """From an application of its own, told by its format, where the cheap model is never right."""
    return chat("Hard", response_format={"type": "json_object"}, **more)


def mixed():
    return chat(next(DIFFICULTIES))


async def send(session, server, path, body):
    start, first = time.perf_counter(), None
    try:
        async with session.post(f"{server.url}/{path}", json=body) as response:
            response.raise_for_status()
            if not body.get("stream"):
                reply = await response.json()
                return Result(time.perf_counter() - start, reply["model"])
            async for line in response.content:
                if first is None and re.search(rb'"content": ?"[^"]', line):
                    first = Result(time.perf_counter() - start, json.loads(line[6:])["model"])
    except (aiohttp.ClientError, TimeoutError):
        first = None
    return first or Result(time.perf_counter() - start, None)


async def crowd(session, server, requests, at_once):
    async def client():
        return [await send(session, server, *request) for request in requests]

    return list(itertools.chain(*await asyncio.gather(*(client() for _ in range(at_once)))))


async def added(session, direct, server, request, model):
    """The median time that `server` adds to the requests that `model` answers.

    Requests to the two take turns, so that both meet the same state of the machine. The rest
    between them keeps what a gateway does after one reply out of the time of the next.
    """
    times = {direct: [], server: []}
    for target in itertools.islice(itertools.cycle(times), 2 * TIMED):
        result = await send(session, target, *request())
        if target is direct or result.model == model:
            times[target].append(result.seconds)
        await asyncio.sleep(0.003)
    if len(times[server]) < TIMED / 10:
        raise RuntimeError(f"{model} answered only {len(times[server])} of {TIMED} requests.")
    return f"{1000 * (median(times[server]) - median(times[direct])):.1f} ms"


async def alone(session, server, request):
    """The median time of a direct request, in brackets, since nothing is added to it."""
    results = await crowd(session, server, (request() for _ in range(TIMED)), 1)
    return f"({1000 * median(result.seconds for result in results):.1f} ms)"


async def rate(session, server, request):
    start = time.perf_counter()
    requests = iter(lambda: request() if time.perf_counter() < start + LOAD_SECONDS else None, None)
    answered = sum(bool(result.model) for result in await crowd(session, server, requests, LOAD))
    return f"{answered / (time.perf_counter() - start):,.0f}"


async def errors(session, server):
    requests = (chat("Slow") for _ in range(CROWD_REQUESTS))
    return sum(not result.model for result in await crowd(session, server, requests, CROWD))


async def memory_growth(session, server):
    def peak():
        status = Path(f"/proc/{server.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024

    # Set the peak back to the present use, or an earlier peak would hide this one.
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")
    before = peak()
    result = await send(session, server, *chat("word " * (LARGE_MB * 200_000)))
    await asyncio.sleep(1)
    return f"{(peak() - before) / 1e6:.0f} MB" if result.model else "failed"


async def measure(direct, server, cascade=False):
    """One column of the table."""
    timed = {
        "a request that the last stage answers": (last, "large"),
        "the first token of its stream": (lambda: last(stream=True), "large"),
        "a request that is relayed once (embeddings)": (embedding, "embedder"),
        "a request that the cheap stage answers": (lambda: chat("Easy"), "small"),
        "the first token of that stream": (lambda: chat("Easy", stream=True), "small"),
    }
    column, connector = {}, aiohttp.TCPConnector(limit=0)
    options = {"timeout": aiohttp.ClientTimeout(30), "headers": {"Authorization": f"Bearer {KEY}"}}
    async with aiohttp.ClientSession(connector=connector, **options) as session:
        warming = [mixed, last] * (500 if cascade else 25)
        await crowd(session, server, (request() for request in warming), 4)
        memory = "" if server is direct else await memory_growth(session, server)
        for name, (request, model) in timed.items():
            if model == "small" and not cascade:
                time_added = ""
            elif server is direct:
                time_added = await alone(session, server, request)
            else:
                time_added = await added(session, direct, server, request, model)
            column[f"median time added to {name}"] = time_added
        for name, request in ("all hard", last), ("a third hard", mixed):
            served = await rate(session, server, request)
            column[f"requests a second, {LOAD} at once, {name}"] = served
        failed = await errors(session, server)
    column[f"errors in {CROWD_REQUESTS:,} requests, {CROWD} at once"] = failed
    column[f"growth of peak memory for a {LARGE_MB} MB request"] = memory
    return column


def sections(docs):
    command = os.environ.get("CONFGEN_LITELLM") or shutil.which("litellm")
    with announced(ROOT / "tests" / "fake_provider.py") as direct:
        columns = {"direct": asyncio.run(measure(direct, direct))}
        with confgen(direct.url) as server:
            columns["confgen"] = asyncio.run(measure(direct, server, cascade=True))
        if command:
            with litellm(command, direct.url) as server:
                columns["LiteLLM"] = asyncio.run(measure(direct, server))
        else:
            print("LiteLLM is left out: set CONFGEN_LITELLM to its command.", file=sys.stderr)
    rows = [[row, *(column[row] for column in columns.values())] for row in columns["direct"]]
    return {"gateway": markdown([["against a simulated provider", *columns], *rows])}
