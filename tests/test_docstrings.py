"""Every example in a docstring runs, every public name has one, and the reference has them all."""

import doctest
import importlib
import inspect
import runpy

import pytest
from conftest import ROOT

import confgen
from confgen import demo

SOURCE = ROOT / "src"
MODULES = [
    ".".join(path.relative_to(SOURCE).with_suffix("").parts)
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "answers.csv").write_bytes(demo.ANSWERS.read_bytes())
    failed, tried = doctest.testmod(importlib.import_module(name), extraglobs={"confgen": confgen})
    assert not failed
    assert tried or name == "confgen.cluster.workers"  # It needs a cluster; see tests/cluster.


def test_the_reference_is_whole_and_current():
    reference = runpy.run_path(str(ROOT / "docs" / "reference.py"))
    listed = " ".join(reference["SECTIONS"].values()).split()
    assert {*listed, "acollect", "arun_all"} == set(confgen.__all__)
    assert [name for name in listed if ">>>" not in inspect.getdoc(getattr(confgen, name))] == []
    assert reference["page"]() == reference["PAGE"].read_text("utf-8"), "Run docs/reference.py."
