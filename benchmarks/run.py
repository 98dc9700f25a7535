"""Measures the figures in the docs and writes them in: `python benchmarks/run.py [NAME ...]`.

A name is a module beside this one; by default, the main ones behind docs/benchmarks.md. Each
returns named sections, which replace the text between `<!-- NAME -->` and `<!-- /NAME -->`.
"""

import re
import subprocess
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
    modules = sys.argv[1:] or [
        "votes",
        "cascades",
        "calls",
        "right_answers",
        "commands",
        "speed",
        "peer",
        "throughput",
    ]
    if len(modules) > 1:
        # A process for each, since the commands that one starts inherit its peak memory.
        for module in modules:
            subprocess.run([sys.executable, __file__, module], check=True)
    else:
        for name, text in import_module(modules[0]).sections(DOCS).items():
            print(f"{name}\n{text}\n", flush=True)
            write_in(name, text)
