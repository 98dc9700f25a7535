"""The student on recorded answers, from an empty store and net of every call, beside its peers.

The defaults were chosen on Banking77 with GPT-4. The peers need `pip install jevstiller` and
`pip install --no-deps tracer-llm`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from replays import as_file, as_traffic, geometric_mean
from tables import ROOT, markdown, public_table

import confgen
from confgen.models.encoder import USUAL_ENCODER, load_encoder

sys.path.append(str(ROOT / "tests"))
from fake_provider import Provider, Reply

FILES = {
    "Banking77, DeepSeek": "student_banking77_deepseek",
    "Banking77, GPT-4": "student_banking77_gpt4",
    "politeness, GPT-4o": "student_politeness_gpt4o",
}
GAMMAS, SEEDS, SYSTEM = (0.98, 0.95), 3, "Reply with the label alone."


def ours(table, gamma, is_file, confidence):
    """Return each row's output, and whether the large model was called for it."""
    inputs, recorded = table["input"].to_list(), dict(table.select("input", "output").iter_rows())

    async def large(messages):
        return recorded[messages[-1]["content"]]

    model = {"function": large, "name": "large", "concurrency": 8}
    task = confgen.Task(stage=[{"student": True}, {"model": model}])
    if is_file:
        rows = as_file(task, inputs, gamma, confidence=confidence)
    else:
        answers, _ = as_traffic(task, inputs, gamma, confidence=confidence)
        rows = [(answer.outputs[0], answer.stage) for answer in answers]
    return [output for output, _ in rows], [stage != "student" for _, stage in rows]


def theirs(name, table, gamma):
    import student_peers

    inputs, outputs = table["input"].to_list(), table["output"].to_list()
    vectors = load_encoder(USUAL_ENCODER)(inputs)
    return getattr(student_peers, name)(inputs, outputs, vectors, gamma)


METHODS = {
    "confgen on traffic": (5, lambda *given: ours(*given, False, None)),
    "the same, `--confidence 0.95`": (1, lambda *given: ours(*given, False, 0.95)),
    "Jevstiller (95% confidence)": (1, lambda *given: theirs("jevstiller", *given)),
    "confgen on a file": (SEEDS, lambda *given: ours(*given, True, None)),
    "the same on a file, `--confidence 0.95`": (1, lambda *given: ours(*given, True, 0.95)),
    "TRACER, fitted once": (1, lambda *given: theirs("tracer", *given)),
}


def figures(table, outputs, called):
    """Return the share of calls, the agreement, the accuracy given up, and the last local share."""
    outputs, called = np.array(outputs), np.array(called)
    full, right = table["output"].to_numpy(), table["reference"].to_numpy()
    given_up = np.mean(full == right) - np.mean(outputs == right)
    return called.mean(), np.mean(outputs == full), given_up, 1 - called[-1000:].mean()


def measured(file):
    table, found = public_table(file), {}
    for method, (seeds, run) in METHODS.items():
        for gamma in GAMMAS:
            orders = (
                table.sample(fraction=1, shuffle=True, seed=seed) if seed else table
                for seed in range(seeds)
            )
            found[method, gamma] = np.mean([figures(own, *run(own, gamma)) for own in orders], 0)
    return found


def forecast(file, gamma):
    """Estimate from the first half of a file, and then serve its second half from that store."""
    table = public_table(file).select(
        "input", "output", system=pl.lit(SYSTEM), model=pl.lit("large")
    )
    first, second = table[: len(table) // 2], table[len(table) // 2 :]
    recorded = dict(table.select("input", "output").iter_rows())
    provider = Provider(
        lambda asked: Reply(recorded[asked.body["messages"][-1]["content"]]), record=False
    )
    with tempfile.TemporaryDirectory() as folder, provider.running() as served:
        os.environ |= {"OPENAI_BASE_URL": served.url, "OPENAI_API_KEY": "none"}
        first.write_parquet(Path(folder, "log.parquet"))
        command = [sys.executable, "-m", "confgen", "estimate", "log.parquet", "--json"]
        printed = subprocess.run(
            [*command, "--gamma", str(gamma)], cwd=folder, stdout=subprocess.PIPE, check=True
        )
        found = json.loads(printed.stdout)
        system = {"role": "system", "content": SYSTEM}
        requests = [[system, {"role": "user", "content": text}] for text in second["input"]]
        savings = []
        for seed in range(5):
            store = Path(folder, f"{seed}.db")
            store.write_bytes(Path(folder, "task.live.db").read_bytes())
            answers, _ = as_traffic(
                confgen.Task.load(Path(folder, "task.toml")), requests, gamma, store
            )
            savings.append(np.mean([answer.stage == "student" for answer in answers]))
    low, high = found["interval"]
    return [
        *(gamma, f"{found['saving']:.3f}", f"{low:.2f} to {high:.2f}"),
        ", ".join(f"{saving:.2f}" for saving in savings),
        f"{found['saving'] / np.mean(savings) - 1:+.0%}",
    ]


def milliseconds():
    """Time the student's answers on one core, with a full store and inputs that it has not seen."""
    table = public_table(FILES["Banking77, DeepSeek"])
    recorded = dict(table.select("input", "output").iter_rows())
    task = confgen.Task(
        stage=[{"student": True}, {"model": lambda asked: recorded[asked[-1]["content"]]}]
    )
    with tempfile.TemporaryDirectory() as folder:
        as_traffic(task, table["input"][:11_000].to_list(), 0.98, store := Path(folder, "live.db"))
        with confgen.SelfCalibrating(task, 0.98, store) as model:
            confgen.loop.blocking(model._shared.running.wind_up(60))
            times = []
            for text in table["input"][11_000:11_400]:
                start = time.perf_counter()
                is_own = model(text).stage == "student"
                times += [1000 * (time.perf_counter() - start)] * is_own
    return np.quantile(times, [0.5, 0.99])


def sections(docs):
    with ProcessPoolExecutor(2) as pool:
        found = dict(zip(FILES, pool.map(measured, FILES.values()), strict=True))
        cases = [(name, gamma) for name in FILES for gamma in GAMMAS]
        forecasts = pool.map(
            forecast, *zip(*((FILES[name], gamma) for name, gamma in cases), strict=True)
        )
        forecasts = [[name, *row] for (name, _), row in zip(cases, forecasts, strict=True)]

    calls = [["times fewer calls at 0.98 / 0.95", *FILES, "geometric mean"]]
    quality = [["method", "data", "agreement", "accuracy given up, in points", "local at the end"]]
    for method in METHODS:
        own = {gamma: np.array([found[name][method, gamma] for name in FILES]) for gamma in GAMMAS}
        fewer = {
            gamma: [*1 / own[gamma][:, 0], geometric_mean(1 / own[gamma][:, 0])] for gamma in GAMMAS
        }
        calls.append(
            [
                method,
                *(" / ".join(f"{fewer[gamma][at]:.2f}" for gamma in GAMMAS) for at in range(4)),
            ]
        )
        for at, name in enumerate(FILES if "confidence 0.95" not in method else ()):
            agreement, given_up, local = (
                " / ".join(format(own[gamma][at, part] * times, form) for gamma in GAMMAS)
                for part, times, form in ((1, 1, ".3f"), (2, 100, ".1f"), (3, 1, ".0%"))
            )
            is_traffic = "traffic" in method or "Jevstiller" in method
            quality.append([method * (not at), name, agreement, given_up, local * is_traffic])
    usual, slow = milliseconds()
    header = ["data", "γ", "forecast", "its interval", "saved in five runs", "forecast / mean − 1"]
    return {
        "students": f"{markdown(calls)}\n\n{markdown(quality)}",
        "student-speed": f"The median is {usual:.1f} ms, and 99% take under {slow:.1f} ms.",
        "estimates": markdown([header, *forecasts]),
    }
