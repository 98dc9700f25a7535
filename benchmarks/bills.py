"""The provider's own bill for simulated traffic through `confgen serve`, from an empty store.

tests/simulated_bills.py has the traffic and the provider. Each row is one run, and the gateway's
coins are not seeded, so the figures vary a little.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tables import ROOT, markdown

sys.path.append(str(ROOT / "tests"))
from simulated_bills import CASCADES, GAMMA, VOTES, measure

REQUESTS, MOST = 5000, 1.02


def row(name, bill):
    limits = {f"{MOST}": MOST, "both mixes": bill.mix, "the best mix": bill.best_mix}
    above = next((limit for limit in limits if bill.gateway > limits[limit]), "")
    figures = bill.gateway, bill.mix, bill.best_mix, bill.agreement
    return [name, *(f"{figure:.3f}" for figure in figures), above]


def sections(docs):
    kinds = CASCADES | VOTES
    with ProcessPoolExecutor(2) as pool:
        measured = pool.map(partial(measure, count=REQUESTS), kinds.values())
        bills = dict(zip(kinds, measured, strict=True))
    header = ["simulated traffic", "bill / direct", f"a mix of {1 - GAMMA:.0%}", "the best mix"]
    cascades = [[*header, "true agreement", "dearer than"]]
    cascades += [row(name, bills[name]) for name in CASCADES]
    votes = [["simulated traffic", "calls a request"]]
    votes += [[name, f"{bills[name].calls:.2f}"] for name in VOTES]
    return {"bills": f"{markdown(cascades)}\n\n{markdown(votes)}"}
