"""Calibrating and applying on simulated shards, through the command line."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from tables import markdown
from throughput import timed

ROWS_A_FILE = 2_500_000


def write(folder, rows):
    """Each file holds five of the steps of its examples, so each example straddles four files."""
    rng, examples = np.random.default_rng(0), ROWS_A_FILE // 5
    for number in range(rows // ROWS_A_FILE):
        ids = np.repeat(np.arange(examples) + number // 4 * examples, 5)
        scores = rng.random(ROWS_A_FILE)
        steps = np.tile(np.arange(5) + number % 4 * 5, examples)
        labels = rng.random(ROWS_A_FILE) < 0.4 * scores
        table = pl.DataFrame({"id": ids, "step": steps, "score": scores, "admissible": labels})
        table.write_parquet(folder / f"{number}.parquet")


def sections(docs):
    jobs = {
        "calibrate: prefix, any": ["calibrate", "shards", "--gamma", 0.9, "-o", "p.json"],
        "calibrate: cover, recall": [
            "calibrate",
            "shards",
            "--gamma",
            0.9,
            "--select",
            "cover",
            "--require",
            "recall",
        ],
        "apply": ["apply", "p.json", "shards", "-o", "picked"],
    }
    lines = [["job", "10⁷ rows", "10⁸ rows"], *([name] for name in jobs)]
    for rows in (10**7, 10**8):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "shards").mkdir()
            write(Path(folder, "shards"), rows)
            for line, arguments in zip(lines[1:], jobs.values(), strict=True):
                took, peak = timed(arguments, folder)
                line.append(f"{took:.1f} s, {peak / 1024:.2f} GB")
    return {"shards": markdown(lines)}
