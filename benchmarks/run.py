"""Measures the figures in the docs and writes them in: `python benchmarks/run.py [NAME ...]`.

A name is a module beside this one; by default, those behind docs/benchmarks.md are run. Each
returns named sections, which replace the text between `<!-- NAME -->` and `<!-- /NAME -->`.
"""

import re
import sys
from importlib import import_module

from tables import ROOT

DOCS = ROOT / "docs"


def write_in(name, text):
    pattern = re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    for page in [ROOT / "README.md", *DOCS.rglob("*.md")]:
        old = page.read_text(encoding="utf-8")
        if pattern.search(old):
            new = pattern.sub(lambda match: f"{match[1]}{text}\n{match[2]}", old)
            page.write_text(new, encoding="utf-8")


if __name__ == "__main__":
    for module in sys.argv[1:] or ["votes", "cascades", "calls", "speed", "peer", "throughput"]:
        for name, text in import_module(module).sections(DOCS).items():
            print(f"{name}\n{text}\n", flush=True)
            write_in(name, text)
