"""Writes the demo's questions as CSV: `python recording/questions.py > questions.csv`.

The kinds and the ranges are pitched so that a small model is often wrong at first and nearly always
right in the end. No question was kept or dropped because of the answers that it got.
"""

import calendar
import csv
import random
import sys
from itertools import pairwise, product

ELEMENTS = (
    "H:hydrogen He:helium Li:lithium C:carbon N:nitrogen O:oxygen Ne:neon Na:sodium Mg:magnesium "
    "Si:silicon Cl:chlorine Ar:argon K:potassium Ca:calcium Ti:titanium Fe:iron Co:cobalt "
    "Ni:nickel Cu:copper Zn:zinc Ag:silver Pt:platinum Au:gold Hg:mercury Pb:lead U:uranium"
)
OPPOSITES = (
    "hot:cold up:down left:right wet:dry early:late true:false north:south east:west day:night "
    "push:pull buy:sell fast:slow high:low rich:poor strong:weak black:white inside:outside "
    "first:last win:lose full:empty before:after top:bottom thick:thin clean:dirty"
)


def questions():
    rng = random.Random(0)
    pairs = [pair.split(":") for pair in OPPOSITES.split()]
    kinds = {
        "sums": rng.sample(
            [(f"What is {a} plus {b}?", a + b) for a, b in product(range(11, 50), range(2, 10))],
            280,
        )
        + rng.sample(
            [(f"What is {a} plus {b}?", a + b) for a, b in product(range(10, 31), range(10, 21))],
            160,
        ),
        "differences": rng.sample(
            [(f"What is {a} minus {b}?", a - b) for a, b in product(range(10, 31), range(2, 10))],
            85,
        ),
        "products": [(f"What is {a} times {b}?", a * b) for a, b in product(range(2, 13), repeat=2)]
        + [(f"What is twice {a}?", 2 * a) for a in range(2, 51)]
        + [(f"What is half of {2 * a}?", a) for a in range(2, 61)],
        "facts": [
            (f"Which element has the symbol {symbol}?", name)
            for symbol, name in (pair.split(":") for pair in ELEMENTS.split())
        ]
        + [(f"What is the opposite of {a}?", b) for a, b in pairs]
        + [(f"Which month comes after {a}?", b) for a, b in pairwise(calendar.month_name[1:])]
        + [(f"Which day comes after {a}?", b) for a, b in pairwise(calendar.day_name)],
    }
    rows = [(text, answer, kind) for kind, asked in kinds.items() for text, answer in asked]
    rng.shuffle(rows)
    return [(f"q{number:03}", *row) for number, row in enumerate(rows, 1)]


if __name__ == "__main__":
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([("id", "input", "reference", "kind"), *questions()])
