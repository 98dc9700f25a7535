"""How throughput grows with replicas, on the soak's traffic with no faults.

The clients, the stand-in provider and PostgreSQL share this machine with the replicas, so it
cannot grow beyond the cores. Processor time is read from /proc.
"""

import asyncio
import itertools
import json
import os
import sys
import time
from contextlib import closing
from pathlib import Path

import uvloop
from soak import AT_ONCE, request, running
from tables import ROOT, markdown

sys.path.append(str(ROOT / "tests"))
import local_postgres

WARMING, JOINING, SECONDS = 3000, 300, 6
"""Requests, before an empty store or a new replica is timed; and for how long it is."""
NUMBERS = itertools.count()


def processor_seconds(gateways):
    stats = (Path(f"/proc/{gateway.process.pid}/stat").read_text() for gateway in gateways)
    ticks = (sum(map(int, stat.rpartition(")")[2].split()[11:13])) for stat in stats)
    return sum(ticks) / os.sysconf("SC_CLK_TCK")


async def load(gateways, numbers):
    """Send the requests, with an equal share of the clients on each gateway, and count them."""

    async def client(gateway):
        count = 0
        with closing((connection := await gateway.connect()).transport):
            for path, body in map(request, numbers):
                status, reply = await connection.ask(path, json.dumps(body))
                assert status == 200, reply
                count += 1
        return count

    return sum(await asyncio.gather(*map(client, gateways * (AT_ONCE // len(gateways)))))


async def timed(gateways):
    start, used = time.monotonic(), processor_seconds(gateways)
    numbers = itertools.takewhile(lambda _: time.monotonic() < start + SECONDS, NUMBERS)
    count = await load(gateways, numbers)
    rate, each = count / (time.monotonic() - start), (processor_seconds(gateways) - used) / count
    return f"{rate:,.0f}", f"{1000 * each:.2f} ms"


async def measure(name, store, most):
    rows = []
    async with running(has_faults=False) as run:
        for count in range(1, most + 1):
            new = await run.start(store)
            await load([new], itertools.islice(NUMBERS, JOINING if rows else WARMING))
            rows.append([name, count, *await timed(run.gateways)])
    return rows


def sections(docs):
    header = ["store", "replicas", "requests a second", "their processor time a request"]
    rows = uvloop.run(measure("SQLite", "live.db", 1))
    with local_postgres.running() as cluster:
        rows += uvloop.run(measure("PostgreSQL", cluster.new_database(), 3))
    return {"replicas": markdown([header, *rows])}
