"""The demo: a small and a large model's recorded answers, and a policy that picks from them."""

from dataclasses import dataclass
from importlib.resources import as_file, files

import numpy as np
import polars as pl

from confgen.core.calibration import calibrate
from confgen.core.data import Samples
from confgen.core.policy import Policy
from confgen.core.rules import Selections
from confgen.errors import check_choice
from confgen.evaluation.results import Evaluation
from confgen.evaluation.splits import evaluate
from confgen.tables.table import read

CASCADE = files("confgen.demo") / "cascade.csv"
ANSWERS = files("confgen.demo") / "answers.csv"
"""For the docs' examples: ten samples of the small model for each question."""
GAMMA = 0.98


@dataclass(frozen=True)
class Demo:
    samples: Samples
    policy: Policy
    held_out: Selections
    evaluation: Evaluation


def answers() -> Samples:
    with as_file(ANSWERS) as path:
        return read(path)


def table(name: str) -> str:
    """The text of a CSV file."""
    check_choice("data", name, ("answers", "unlabelled", "cascade", "questions"))
    text = (CASCADE if name == "cascade" else ANSWERS).read_text("utf-8")
    rows = pl.read_csv(text.encode(), infer_schema=False)
    if name == "questions":
        return (
            rows.filter(step="0", kind="facts")
            .select(question="input", answer="reference")
            .head(50)
            .write_csv()
        )
    return rows.drop("admissible").write_csv() if name == "unlabelled" else text


def run() -> Demo:
    with as_file(CASCADE) as path:
        samples = read(path)
    tested = np.arange(len(samples)) % 3 == 0
    policy = calibrate(samples[~tested], GAMMA, select="cascade")
    picks = policy.apply(held_out := samples[tested], keys=held_out.ids)
    return Demo(samples, policy, picks, evaluate(samples, GAMMA, select="cascade"))
