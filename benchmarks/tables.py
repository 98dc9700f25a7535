"""What the benchmarks share: the public data, timing, and Markdown tables."""

import os
import time
import tracemalloc
from pathlib import Path

import polars as pl

import confgen

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("CONFGEN_DATA", ROOT.parent / "shared" / "data"))
STORES = ROOT / ".benchmarks"
"""Run stores are kept here, so that measuring again repeats no model call."""
STORES.mkdir(exist_ok=True)


def public_table(name):
    return pl.read_parquet(DATA / f"{name}.parquet")


def public(name, score):
    return confgen.read(DATA / f"{name}.parquet", score=score)


def markdown(lines):
    header, *rows = lines
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in (header, rule, *rows))


def seconds(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak
