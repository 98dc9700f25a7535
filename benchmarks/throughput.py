"""`collect` against a simulated endpoint with 100 ms of latency and 64 calls in flight."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tables import ROOT, markdown

LATENCY, IN_FLIGHT = 0.1, 64


@contextlib.contextmanager
def endpoint(latency):
    command = [sys.executable, ROOT / "tests" / "fake_endpoint.py", str(latency)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as fake:
        yield fake.stdout.readline().strip()


def timed(arguments, folder):
    """The seconds and the peak resident megabytes of one confgen command, start-up included."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "confgen", *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as run:
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure(url, questions, budget):
    with tempfile.TemporaryDirectory() as folder:
        model = f'[model]\nname = "fake"\nbase_url = "{url}"\nconcurrency = {IN_FLIGHT}'
        Path(folder, "qa.toml").write_text(f'budget = {budget}\njudge.name = "match"\n{model}')
        rows = "".join(f"Say {k},{k}\n" for k in range(questions))
        Path(folder, "q.csv").write_text(f"input,reference\n{rows}")
        took, peak = timed(["collect", "qa.toml", "q.csv", "-o", "run.db"], folder)
    rate = questions * budget / took
    return [
        f"{questions:,}",
        budget,
        f"{rate:.0f}",
        f"{rate * LATENCY / IN_FLIGHT:.0%}",
        f"{peak:.0f} MB",
    ]


def sections(docs):
    with endpoint(LATENCY) as url:
        lines = [measure(url, *size) for size in ((3000, 10), (10**4, 2), (10**5, 1))]
    header = ["questions", "samples each", "calls a second", "of the ideal", "peak memory"]
    return {"throughput": markdown([header, *lines])}
