"""The real Jevstiller and TRACER on a replay, with our encoder's vectors.

Each returns, row by row, the answer that the user got and whether the large model was called.
TRACER pins an old NumPy, and runs on a new one: `pip install --no-deps tracer-llm`.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
from jevstiller import Config, Jevstiller, ReplayTeacher, Task, TeacherOutput
from tracer import FitConfig, fit, load_router

FITTED_SHARE = 1 / 2  # Better for TRACER than 1/4, in the geometric mean of the files.
# `tracer fit` skips the trees too. Where `sgd_log` won the sweep, no threshold passed the gate.
SKIPPED = ("dt", "rf", "et", "gbt", "sgd_log")


def jevstiller(
    inputs: list[str], outputs: list[str], vectors: np.ndarray, gamma: float, seed: int = 0
) -> tuple[list[str], list[bool]]:
    """Live traffic, one request at a time, from an empty store."""
    known = dict(zip(inputs, vectors, strict=True))
    encoder = SimpleNamespace(
        id="replay", dim=vectors.shape[1], encode=lambda texts: np.stack([known[t] for t in texts])
    )
    task = Task("replay", "Classify the text.", sorted(set(outputs)), target_agreement=gamma)
    config = Config(training="inline", train_threads=1, seed=seed)
    results = []
    with TemporaryDirectory() as folder:
        student = Jevstiller(task, ReplayTeacher({}), folder, encoder=encoder, config=config)
        try:
            for text, output in zip(inputs, outputs, strict=True):
                # A teacher for each row, because a repeated input may have had another answer.
                teacher = ReplayTeacher({text: TeacherOutput(output, {output: 1.0}, 1.0)})
                results.append(student.classify(text, teacher))
        finally:
            student.close()
    return [r.label for r in results], [r.source == "teacher" for r in results]


def tracer(
    inputs: list[str], outputs: list[str], vectors: np.ndarray, gamma: float, seed: int = 0
) -> tuple[list[str], list[bool]]:
    """Pay for the first rows, fit once on them, and route the rest."""
    paid = int(len(inputs) * FITTED_SHARE)
    # Its target is for the rows that it answers, and gamma is for all. The paid rows always agree,
    # so this is the lowest target that implies gamma, however many of the rest it answers.
    target = 1 - (1 - gamma) / (1 - FITTED_SHARE)
    config = FitConfig(
        target, frontier_targets=(target,), seed=seed, verbose=False, skip_candidates=SKIPPED
    )
    own = [None] * len(inputs)
    with TemporaryDirectory() as folder:
        traces = Path(folder, "traces.jsonl")
        lines = (json.dumps({"input": inputs[i], "teacher": outputs[i]}) for i in range(paid))
        traces.write_text("\n".join(lines), encoding="utf-8")
        if fit(traces, folder, vectors[:paid], config).manifest.selected_method:
            own[paid:] = load_router(folder).predict_batch(vectors[paid:])["labels"]
    answers = [output if mine is None else mine for mine, output in zip(own, outputs, strict=True)]
    return answers, [mine is None for mine in own]
