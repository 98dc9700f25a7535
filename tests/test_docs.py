"""Every `python` and `sh` block in the docs runs, page by page, and every link leads somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

from confgen import demo

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
LIVE = ("answer-sets.md", "gateway.md", "right-answer.md", "same-answer.md", "student.md")
EXACT = ("evaluating.md", "labelling.md", "promise.md")
"""Pages whose `text` blocks are what their commands print, but for parts left out as […]."""
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.model] * (page.name in LIVE), id=name(page))
        for page in PAGES
        if BLOCK.search(page.read_text("utf-8"))
    ],
)
def test_examples_run(page, tmp_path, request, monkeypatch):
    (tmp_path / "answers.csv").write_bytes(demo.ANSWERS.read_bytes())
    if page.name in LIVE:
        monkeypatch.setenv("OPENAI_BASE_URL", request.getfixturevalue("llama"))
    steps = [
        code if language == "python" else f"subprocess.run(['sh', '-ec', {code!r}], check=True)\n"
        for language, code in BLOCK.findall(page.read_text("utf-8"))
    ]
    (tmp_path / "page.py").write_text("".join(["import subprocess\n", *steps]), encoding="utf-8")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "-W", "error::UserWarning:__main__", "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    if page.name in EXACT:
        shown = re.findall(
            r"^```text\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
        )
        assert shown
        for part in "[…]".join(shown).split("[…]"):
            assert " ".join(part.split()) in " ".join(done.stdout.split())


@pytest.mark.model
def test_the_local_task_file_runs_as_its_comment_says(needs, cli, tmp_path):
    needs("transformers")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    written = (ROOT / "examples" / "one-answer.toml").read_text("utf-8")
    *_, last = (
        cli(*shlex.split(line)) for line in re.findall(r"^#   confgen (.*)", written, re.MULTILINE)
    )
    assert len(last.stdout.splitlines()) <= 1
    assert " call" in last.stderr
    assert "gave no answer to" in (tmp_path / "one.json").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_statisticians_page_quotes_the_source():
    _, *steps = re.split(
        r"\]\(\.\./\.\./(src/.*?)\)", (ROOT / "docs/maths/code.md").read_text("utf-8")
    )
    assert len(steps) == 2 * 6
    for path, text in zip(steps[::2], steps[1::2], strict=True):
        quoted = "".join(re.findall(r"^```py\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
        source = {line.strip() for line in (ROOT / path).read_text("utf-8").splitlines()}
        assert quoted
        assert set(quoted.splitlines()) <= source
