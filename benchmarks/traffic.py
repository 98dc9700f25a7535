"""Recorded votes replayed through `confgen serve task.toml`, from an empty store.

The upstream is a stand-in, this file run as a script. It gives each request its question's 40
recorded answers in an order of the request's own, so that the full vote's answer is known.
"""

import asyncio
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import aiohttp
import numpy as np
from aiohttp import web
from tables import markdown, public_table

STEADY, GAMMA, BUDGET, AT_ONCE = "gsm8k_4omini", 0.98, 40, 16
REQUESTS, LONG = 20_000, 60_000


@cache
def recorded(name):
    """Each answer as a word, so that the source's reading of it stands."""
    answers = public_table(f"vote_{name}").sort("id", "step")["answer"].rank("dense")
    words = ["" if one is None else f"w{one}" for one in answers]
    return [words[at : at + BUDGET] for at in range(0, len(words), BUDGET)]


def answers_to(request):
    luck = random.Random(request)
    return luck.sample(luck.choice(recorded(request.split()[0])), BUDGET)


def upstream():
    given = Counter()

    async def complete(request):
        body = await request.json()
        asked, n = body["messages"][0]["content"], body.get("n", 1)
        given[asked] += n
        answers = answers_to(asked)[given[asked] - n : given[asked]]
        return web.json_response({"choices": [{"message": {"content": one}} for one in answers]})

    (app := web.Application()).router.add_post("/v1/chat/completions", complete)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)


@contextmanager
def listening(*command):
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.pid, re.search(r"http://[\d.:]+", server.stdout.readline())[0]
        finally:
            server.terminate()


@contextmanager
def gateway():
    with tempfile.TemporaryDirectory() as folder, listening(__file__) as (_, address):
        task, store = Path(folder, "task.toml"), Path(folder, "live.db")
        model = f'name = "recorded"\nbase_url = "{address}/v1"\nbatch = {BUDGET}\nprice = 0.001'
        task.write_text(f"budget = {BUDGET}\n[model]\n{model}")
        serve = f"-m confgen serve {task} --gamma {GAMMA} --store {store} --port 0"
        with listening(*serve.split()) as (pid, address):
            yield pid, address, store


async def replay(address, name, tag, count):
    """Each request's agreement with the full vote, samples and seconds; and the status."""
    found, numbers = np.zeros((count, 3)), iter(range(count))

    async def client(session):
        for number in numbers:
            asked, start = f"{name} {tag} {number}", time.perf_counter()
            body = {"messages": [{"role": "user", "content": asked}]}
            async with session.post(f"{address}/v1/chat/completions", json=body) as response:
                reply = await response.json()
            ((full, _),) = Counter(filter(None, answers_to(asked))).most_common(1) or [(None, 0)]
            same = reply["choices"][0]["message"]["content"] == full
            found[number] = same, len(reply["confgen"]["scores"]), time.perf_counter() - start

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session) for _ in range(AT_ONCE)))
        async with session.get(f"{address}/status") as response:
            return found, (await response.json())["processes"][0]


def sections(docs):
    header = ["requests", "agreement: true / shown", "times fewer calls", "memory", "store"]
    lines, found = [[*header, "median / slowest request"]], []
    with gateway() as (pid, address, store):
        for done in range(REQUESTS, LONG + 1, REQUESTS):
            latest, status = asyncio.run(replay(address, STEADY, f"long{done}", REQUESTS))
            found.append(latest)
            (same, calls, _), took = np.vstack(found).mean(axis=0), 1000 * latest[:, 2]
            memory = int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
            rates = f"{same:.3f} / {status['agreement']:.3f}", f"{BUDGET / calls:.1f}"
            sizes = f"{memory / 1000:.0f} MB", f"{store.stat().st_size / 1e6:.1f} MB"
            times = f"{np.median(took):.0f} / {took.max():.0f} ms"
            lines.append([f"{done:,}", *rates, *sizes, times])
    return {"lasting": markdown(lines)}


if __name__ == "__main__":
    upstream()
