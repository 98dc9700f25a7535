"""What `confgen serve` adds to a simulated upstream, and how it bears many requests at once."""

import asyncio
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import aiohttp
from tables import markdown
from throughput import endpoint
from traffic import listening

import confgen


@contextmanager
def gateway(upstream):
    with tempfile.TemporaryDirectory() as folder:
        task = confgen.Task(
            {"name": "fake", "base_url": upstream, "batch": 5}, budget=5, judge="match"
        )
        confgen.collect(
            task, [{"input": f"Say {k}", "reference": k} for k in range(200)], Path(folder, "r.db")
        )
        policy = confgen.calibrate(confgen.read(Path(folder, "r.db")), 0.85, select="first")
        policy.save(Path(folder, "p.json"))
        with listening("-m", "confgen", "serve", Path(folder, "p.json"), "--port", "0") as (_, at):
            yield f"{at}/v1"


@contextmanager
def self_calibrating(upstream):
    with tempfile.TemporaryDirectory() as folder:
        model = f'name = "fake"\nbase_url = "{upstream}"\nprice = 0.001'
        Path(folder, "t.toml").write_text(f"prompt.passthrough = true\n[model]\n{model}")
        serve = f"-m confgen serve {folder}/t.toml --gamma 0.98 --store {folder}/live.db --port 0"
        with listening(*serve.split()) as (_, at):
            yield f"{at}/v1"


async def requests(url, count, at_once, text="Say"):
    """Each request's status, seconds and upstream calls."""
    slots = asyncio.Semaphore(at_once)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def one(k):
            body = {"model": "fake", "messages": [{"role": "user", "content": f"{text} {k}"}]}
            async with slots:
                start = time.perf_counter()
                async with session.post(f"{url}/chat/completions", json=body) as response:
                    calls = (await response.json()).get("confgen", {}).get("calls", 1)
                return response.status, time.perf_counter() - start, calls

        return await asyncio.gather(*map(one, range(count)))


def sections(docs):
    with endpoint(0) as upstream, gateway(upstream) as url:
        direct = median(took for _, took, _ in asyncio.run(requests(upstream, 2000, 1)))
        served = median(took / calls for _, took, calls in asyncio.run(requests(url, 2000, 1)))
    with endpoint(0) as upstream, self_calibrating(upstream) as url:
        found = asyncio.run(requests(url, 2000, 1, "Yes or No"))
        own = median(took for _, took, calls in found if calls == 1)
    with endpoint(0.1) as upstream, gateway(upstream) as url:
        failed = sum(status != 200 for status, _, _ in asyncio.run(requests(url, 4000, 200)))
    lines = [
        ["against a simulated upstream", "measured"],
        ["median time added to each upstream call", f"{(served - direct) * 1000:.1f} ms"],
        [
            "the same, calibrating itself, for requests of one call",
            f"{(own - direct) * 1000:.1f} ms",
        ],
        ["errors in 4,000 requests, 200 at a time", failed],
    ]
    return {"gateway": markdown(lines)}
