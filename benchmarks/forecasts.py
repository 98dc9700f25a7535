"""Shadow mode's forecast, beside what the same store then saves by the models' own bill."""

import shutil
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from steady import recorded
from tables import ROOT, markdown

import confgen
from confgen.online.forecast import HORIZON

sys.path.append(str(ROOT / "tests"))
from simulated_cascade import Replay

FILES, GAMMAS = ("cascade_mmlu", "cascade_medmcqa", "cascade_triviaqa"), (0.9, 0.95, 0.98)


def row(name):
    answers, scores, _ = recorded(name)
    agrees = (answers[:, 0] == answers[:, 1]) & (answers[:, 0] >= 0)
    replay = Replay([*zip(scores[:, 0].clip(-1000).tolist(), agrees.tolist(), strict=True)])
    with tempfile.TemporaryDirectory() as folder:
        learnt = Path(folder, "shadow.db")
        with confgen.SelfCalibrating(replay.task(), 0.95, learnt, shadow=True) as model:
            replay.send(model, HORIZON)
        forecast = model.status()["forecast"]
        savings = {one["gamma"]: one["saving"] for one in forecast["savings"]}
        cells = [f"`{name}`", f"{replay.bill / replay.direct:.3f}"]
        for gamma in GAMMAS:
            replay.bill = replay.direct = 0
            store = shutil.copy(learnt, Path(folder, f"{gamma}.db"))
            with confgen.SelfCalibrating(replay.task(), gamma, store) as model:
                replay.send(model, HORIZON)
            cells.append(f"{savings[gamma]:.1%} / {1 - replay.bill / replay.direct:.1%}")
    return cells


def sections(docs):
    with ProcessPoolExecutor(2) as pool:
        rows = [*pool.map(row, FILES)]
    header = ["answers", "bill in shadow mode", *(f"γ = {gamma}" for gamma in GAMMAS)]
    return {"forecasts": markdown([header, *rows])}
