"""Shadow mode's forecast, beside what the same store then saves by the models' own bill."""

import random
import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from steady import recorded
from tables import ROOT, markdown

import confgen
from confgen.online.forecast import HORIZON

sys.path.append(str(ROOT / "tests"))
from simulated_cascade import Replay

FILES, GAMMAS = ("cascade_mmlu", "cascade_medmcqa", "cascade_triviaqa"), (0.9, 0.95, 0.98)
SEEDS = 5


def run(name, seed):
    """Return the bill in shadow mode over the direct one, and the forecast and saving at each γ."""
    answers, scores, _ = recorded(name)
    agrees = (answers[:, 0] == answers[:, 1]) & (answers[:, 0] >= 0)
    rows = [*zip(scores[:, 0].clip(-1000).tolist(), agrees.tolist(), strict=True)]
    replay, pairs = Replay(rows, rng=random.Random(seed)), []
    with tempfile.TemporaryDirectory() as folder:
        learnt = Path(folder, "shadow.db")
        with confgen.SelfCalibrating(replay.task(), 0.95, learnt, shadow=True) as model:
            replay.send(model, HORIZON // 2)
        savings = {one["gamma"]: one["saving"] for one in model.status()["forecast"]["savings"]}
        in_shadow = replay.bill / replay.direct
        for gamma in GAMMAS:
            replay.bill = replay.direct = 0
            store = shutil.copy(learnt, Path(folder, f"{gamma}.db"))
            with confgen.SelfCalibrating(replay.task(), gamma, store) as model:
                replay.send(model, HORIZON)
            pairs.append((savings[gamma], 1 - replay.bill / replay.direct))
    return in_shadow, pairs


def cell(forecasts, saved):
    within = (abs(forecasts / saved - 1) <= 0.1).sum()
    spread = f"{saved.min():.0%} to {saved.max():.0%}"
    return f"{forecasts.mean():.1%} / {saved.mean():.1%} ({spread}) / {within}"


def sections(docs):
    lines = [["answers", "bill in shadow mode", *(f"γ = {gamma}" for gamma in GAMMAS)]]
    with ProcessPoolExecutor(2) as pool:
        runs = {name: pool.map(partial(run, name), range(SEEDS)) for name in FILES}
        for name in FILES:
            bills, pairs = zip(*runs[name], strict=True)
            cells = (cell(*own) for own in np.transpose(pairs, (1, 2, 0)))
            lines.append([f"`{name}`", f"{np.mean(bills):.3f}", *cells])
    return {"forecasts": markdown(lines)}
