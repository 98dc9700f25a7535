"""CONTRIBUTING's selector, guarantee and back end work everywhere, with no other edit."""

import csv
import json
import re

import pytest
from cases import post
from conftest import ROOT

from confgen import demo

TASK = """
budget = 3
model = {provider = "echo", name = "parrot"}
scorer = "brevity"
judge = "match"
rule = {select = "best", step = 2.5}
"""


@pytest.fixture(autouse=True)
def extended(tmp_path):
    """`python -m confgen` in the test's folder runs the page's code, and then the real command."""
    page = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
    code = "".join(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE))
    (tmp_path / "parts.py").write_text(code, "utf-8")
    (tmp_path / "confgen.py").write_text(
        "import sys\nsys.path.append(sys.path.pop(0))\n"
        "import parts\nfrom confgen.cli.main import main\nmain()"
    )
    (tmp_path / "answers.csv").write_bytes(demo.ANSWERS.read_bytes())


def test_they_are_saved_loaded_worded_and_served(cli, server, tmp_path):
    (tmp_path / "task.toml").write_text(TASK)
    (tmp_path / "q.csv").write_text("input,reference\n" + "".join(f"{k},{k}\n" for k in range(30)))
    cli("collect", "task.toml", "q.csv", "-o", "run.db")
    said = cli(
        "calibrate", "run.db", "--gamma", 0.7, "--guarantee", "margin", "-o", "p.json"
    ).stdout
    assert "best (step 2.5), any" in said
    saved = json.loads((tmp_path / "p.json").read_text("utf-8"))
    assert (saved["rule"]["step"], saved["guarantee"]) == (2.5, {"name": "margin", "margin": 0.02})
    assert saved["promise"].startswith("With 95% confidence, at least one answer returned is")
    assert "It aims 0.02 higher." in saved["promise"]
    body = {"messages": [{"role": "user", "content": "Hi"}], "n": 3}
    status, reply = post(f"{server('serve', 'p.json')[1]}/v1/chat/completions", body)
    assert (status, reply["choices"][0]["message"]["content"]) == (200, "Hi")
    assert reply["confgen"]["promise"] == saved["promise"]


@pytest.mark.slow
def test_they_are_labelled_sparingly(cli, tmp_path):
    rows = list(csv.DictReader(demo.ANSWERS.read_text("utf-8").splitlines()))[:2000]
    truth = {(row["input"], row["output"]): row["admissible"] for row in rows}
    with (tmp_path / "open.csv").open("w", newline="", encoding="utf-8") as file:
        sheet = csv.DictWriter(file, rows[0])
        sheet.writeheader()
        sheet.writerows(row | {"admissible": ""} for row in rows)
    rule, asked = ["--gamma", 0.85, "--select", "best", "--guarantee", "margin"], 0
    cli("label", "open.csv", *rule, "--export", "0.csv")
    for number in range(10):
        if not (path := tmp_path / f"{number}.csv").exists():
            break
        sheet = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
        lines = [
            f"{one['item']},{truth[one['input'], one['output'].lstrip(chr(39))]}" for one in sheet
        ]
        path.write_text("\n".join(["item,label", *lines]))
        asked += len(sheet)
        cli(
            "label",
            "open.csv",
            *rule,
            "--import",
            path,
            "--rater",
            "a",
            "--export",
            f"{number + 1}.csv",
        )
    assert 0 < asked < len(truth) / 2
    with (tmp_path / "all.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    spared, whole = (
        json.loads(cli("calibrate", name, *rule, "--json").stdout)["threshold"]
        for name in ("open.labels.db", "all.csv")
    )
    assert spared == whole
