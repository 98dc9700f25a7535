"""The demo: recorded answers of a small model, and what a calibrated policy makes of them."""

from dataclasses import dataclass
from importlib.resources import as_file, files

import numpy as np

from confgen.core.calibration import calibrate
from confgen.core.data import Samples
from confgen.core.policy import Policy
from confgen.core.rules import Auto, Prefix, Selections
from confgen.evaluation.results import Evaluation
from confgen.evaluation.splits import evaluate
from confgen.tables.table import read

MODEL = "SmolLM2-360M-Instruct"
ANSWERS = files("confgen.demo") / "answers.csv"
GAMMA, SPLITS = 0.9, 60
SELECTOR = Prefix(Auto(answers=True), distinct=True)


@dataclass(frozen=True)
class Demo:
    samples: Samples
    policy: Policy
    held_out: Selections
    evaluation: Evaluation


def answers() -> Samples:
    """The recorded answers: ten for each question, scored by log-probability."""
    with as_file(ANSWERS) as path:
        return read(path)


def run() -> Demo:
    samples = answers()
    tested = np.arange(len(samples)) % 3 == 0
    policy = calibrate(samples.take(~tested), GAMMA, select=SELECTOR)
    held_out = samples.take(tested)
    evaluation = evaluate(samples, [0.8, 0.85, GAMMA], splits=SPLITS, select={"auto": SELECTOR})
    return Demo(samples, policy, policy.apply(held_out, keys=held_out.ids), evaluation)
