"""Each command and its Python form, on simulated tables of two sizes."""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from tables import markdown, seconds

import confgen

SIZES, ITEMS = (1000, 100_000), 10
FORMATS = {"parquet": "write_parquet", "csv": "write_csv", "jsonl": "write_ndjson"}


def simulate(examples):
    rng, ids = np.random.default_rng(0), np.repeat(np.arange(examples), ITEMS)
    right = rng.random(len(ids)) < rng.beta(1.5, 1, examples)[ids]
    said = pl.Series(np.where(right, 0, rng.integers(1, 6, len(ids))))
    table = pl.DataFrame(
        {"id": ids, "score": right + rng.normal(size=len(ids)), "admissible": right}
    )
    table = table.with_columns(
        input=pl.format("What is the answer to question number {}, in a word, please?", "id"),
        output=pl.format('It is "{}", I think.', said),
    )
    for suffix, write in FORMATS.items():
        getattr(table, write)(f"t.{suffix}")


def command(line):
    """Its seconds, and its peak memory in bytes. A small process starts it, to pass on no peak."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    )
    words, start = [sys.executable, "-m", "confgen", *line.split()], time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", script, *words]))
    return time.perf_counter() - start, peak


def jobs():
    read, auto = partial(confgen.read, "t.parquet"), confgen.Prefix("auto")
    return {
        "calibrate t.parquet --gamma 0.8 -o p.json": lambda: confgen.calibrate(read(), 0.8),
        "calibrate t.parquet --gamma 0.8 --accumulate auto": lambda: confgen.calibrate(
            read(), 0.8, select=auto
        ),
        "calibrate t.parquet --gamma 0.95 --select vote": lambda: confgen.calibrate(
            read(), 0.95, select="vote"
        ),
        "apply p.json t.parquet -o out.parquet": lambda: confgen.load("p.json").apply(
            pl.read_parquet("t.parquet")
        ),
        "audit p.json t.parquet": lambda: confgen.audit(confgen.load("p.json"), read()),
        "export t.parquet -o out.csv": lambda: confgen.export("t.parquet", "out.csv"),
        "evaluate t.parquet --gamma 0.8": lambda: confgen.evaluate(read(), 0.8),
        "evaluate t.parquet --gamma 0.8 --accumulate auto": lambda: confgen.evaluate(
            read(), 0.8, select=auto
        ),
        "evaluate t.parquet --gamma 0.8 --report r.html": lambda: confgen.evaluate(
            read(), 0.8
        ).report("r.html"),
    }


def formats():
    lines = [
        [
            "from",
            "the file",
            "`calibrate`",
            "× Parquet's",
            "its peak, × the file",
            "`confgen.read` alone",
        ]
    ]
    took = {
        one: min(command(f"calibrate t.{one} --gamma 0.8") for _ in range(3)) for one in FORMATS
    }
    for suffix, (whole, peak) in took.items():
        size, alone = (
            Path(f"t.{suffix}").stat().st_size,
            seconds(partial(confgen.read, f"t.{suffix}")),
        )
        share = f"{peak / 1e6:.0f} MB" + f", {peak / size:.1f}" * (suffix != "parquet")
        lines.append([f"`.{suffix}`", f"{size / 1e6:.0f} MB", f"{whole:.2f} s"])
        lines[-1] += [f"{whole / took['parquet'][0]:.1f}", share, f"{alone:.2f} s"]
    return markdown(lines)


def running():
    lines = [["`policy.run`, to the last item", "100 items", "1,000 items"]]
    for accumulate in ("max", "sum", "auto"):
        lines.append([f"`{accumulate}`"])
        for length in (100, 1000):
            scores = np.random.default_rng(0).random((300, length)) + np.linspace(0, 9, length)
            labels = np.broadcast_to(np.arange(length) == length - 1, scores.shape)
            policy = confgen.calibrate(
                confgen.Samples(scores, labels), 0.95, select=confgen.Prefix(accumulate)
            )
            keys = range(len(scores))
            key = int(policy.apply(scores, keys=keys).used.argmax())
            run = partial(policy.run, list(enumerate(scores[key].tolist())), key=key)
            assert run().used == length
            lines[-1].append(f"{1000 * seconds(run):.1f} ms")
    return markdown(lines)


def sections(docs):
    rows = {line: [f"`{line}`"] for line in jobs()}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for size in SIZES:
            simulate(size)
            for line, work in jobs().items():
                rows[line].append(f"{command(line)[0]:.1f} / {seconds(work, 1):.2f} s")
        by_format = formats()
    head = ["`confgen …`", *(f"{size:,} examples" for size in SIZES)]
    return {
        "commands": markdown([head, *rows.values()]),
        "formats": by_format,
        "running": running(),
    }
