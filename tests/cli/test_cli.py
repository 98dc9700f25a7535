"""The command, run as a user would run it."""

import csv
import json
import re
import subprocess
import sys

import polars as pl
import pytest

import confgen
from confgen import demo


@pytest.fixture
def answers(tmp_path):
    (tmp_path / "answers.csv").write_bytes(demo.ANSWERS.read_bytes())
    return "answers.csv"


def test_the_demo_fits_one_screen(cli):
    lines = cli("demo").stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100
    mix, own = (
        [float(one) for one in re.findall(r"([\d.]+)%", line)]
        for line in lines
        if line.startswith(("  a random mix", "  confgen"))
    )
    assert own[0] == pytest.approx(100 * demo.GAMMA, abs=0.7)
    assert own[2] < 0.7 * mix[2]
    assert any("always the small model" in line for line in lines)
    cli("demo", "--save", "two.csv", "--data", "cascade")
    assert (
        "stages reached"
        in cli("calibrate", "two.csv", "--gamma", 0.9, "--select", "cascade").stdout
    )


def test_the_demo_data_is_pitched_as_described():
    labels = demo.answers().labels.reshape(-1, 10)
    assert len(labels) >= 600
    assert labels[:, 0].mean() == pytest.approx(0.6, abs=0.04)
    assert labels.max(axis=1).mean() >= 0.95


def test_start_up_imports_nothing_heavy():
    heavy = {"numpy", "polars", "scipy", "pydantic"}
    code = f"import sys, confgen.cli.main; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
    assert all(getattr(confgen, name) for name in confgen.__all__)


def test_calibrate_then_apply(cli, answers, tmp_path):
    printed = json.loads(cli("calibrate", answers, "--gamma", 0.9, "-o", "p.json", "--json").stdout)
    policy = confgen.calibrate(demo.answers(), 0.9)
    assert (printed["threshold"], printed["gamma"], printed["n"]) == (
        policy.threshold,
        0.9,
        policy.n,
    )
    table = pl.read_csv(tmp_path / answers, infer_schema=False)
    table.drop("admissible").write_parquet(tmp_path / "new.parquet")
    cli("apply", "p.json", "new.parquet", "-o", "picked.jsonl")
    picked = pl.read_ndjson(tmp_path / "picked.jsonl")
    assert (
        picked["id"].to_list() == table.filter(policy.apply(demo.answers()).picked)["id"].to_list()
    )


def test_apply_keeps_abstentions_and_keeps_text_as_text(cli, answers, tmp_path):
    cli(
        "calibrate",
        answers,
        "--gamma",
        0.9,
        "--select",
        "first",
        "--exhausted",
        "abstain",
        "-o",
        "p.json",
    )
    rows = [f"lost,{k},-99,x" for k in range(1, 11)] + ["007,1,0,=cmd()", "b,1,0,-5"]
    (tmp_path / "new.csv").write_text("\n".join(["id,step,score,output", *rows]))
    assert list(csv.reader(cli("apply", "p.json", "new.csv").stdout.splitlines())) == [
        ["id", "step", "score", "output", "picked", "used", "abstained"],
        ["lost", "", "", "", "false", "10", "true"],
        ["007", "1", "0", "'=cmd()", "true", "1", "false"],
        ["b", "1", "0", "-5", "true", "1", "false"],
    ]


def test_inputs_are_never_overwritten(cli, answers, tmp_path):
    cli("calibrate", answers, "--gamma", 0.9, "-o", "p.json")
    (tmp_path / "link.csv").symlink_to(answers)
    assert "also an input" in cli("apply", "p.json", answers, "-o", "link.csv", status=2).stderr
    cli("apply", "p.json", answers, "-o", "p.json", status=2)
    cli("calibrate", answers, "--gamma", 0.9, "-o", answers, status=2)
    assert (tmp_path / answers).read_bytes() == demo.ANSWERS.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--gamma", 0.99], 3, "lower gamma to 0.9"),
        (["--gamma", 0.9, "--score", "logprob"], 2, "'score', 'admissible'"),
        (
            ["--gamma", 0.9, "--select", "filter", "--accumulate", "sum"],
            2,
            "only to prefix and first",
        ),
        (["--gamma", 0.9, "--prune"], 2, "need --accumulate auto"),
        (["--gamma", "most"], 2, "--gamma"),
    ],
)
def test_failure_leaves_no_file_and_no_output(cli, answers, tmp_path, arguments, status, message):
    done = cli("calibrate", answers, *arguments, "-o", "p.json", "--json", status=status)
    assert message in done.stderr
    assert done.stdout == ""
    assert [path.name for path in tmp_path.iterdir()] == [answers]


def test_minus_infinity_is_a_string(cli, answers):
    assert (
        json.loads(cli("calibrate", answers, "--gamma", 0.3, "--json").stdout)["threshold"]
        == "-inf"
    )


def test_text_from_a_file_cannot_drive_the_terminal(cli, tmp_path):
    rows = "".join(f"{k},1,1,\x1b[2Jx\n" for k in range(30))
    (tmp_path / "f.csv").write_text("id,score,admissible,kind\n" + rows)
    printed = cli("calibrate", "f.csv", "--gamma", 0.5, "--group", "kind").stdout
    assert "\x1b" not in printed
    assert "[2Jx" in printed


def test_evaluate_compares_rules(cli, answers):
    arguments = [
        "--gamma",
        0.8,
        "--accumulate",
        "max",
        "--accumulate",
        "auto",
        "--splits",
        10,
        "--json",
    ]
    results = json.loads(cli("evaluate", answers, *arguments).stdout)["results"]
    rules = ["prefix (max), any", "prefix (auto), any", "fixed k", "random mix of k"]
    assert [row["rule"] for row in results] == rules


def test_plan(cli):
    assert json.loads(cli("plan", "--gamma", 0.9, "--json").stdout)["n"] == confgen.examples_needed(
        0.9, 0.02
    )


def test_audit_exits_4_after_a_fall(cli, answers, tmp_path):
    cli("calibrate", answers, "--gamma", 0.9, "-o", "p.json")
    assert "random sample" in cli("audit", "p.json", answers).stdout
    (tmp_path / "log.csv").write_text("admissible\n" + "yes\n" * 300 + "yes\nno\n" * 50)
    (watch,) = json.loads(cli("audit", "p.json", "log.csv", "--json", status=4).stdout)["watches"]
    assert 300 <= int(watch["since"]) < int(watch["alarm_at"]) < 360


def test_a_fault_of_the_file_system_is_a_message(cli, answers, tmp_path):
    (tmp_path / "answers.labels.db.lock").mkdir()
    assert "answers.labels.db.lock" in cli("label", answers, "--export", "s.csv", status=2).stderr


@pytest.mark.slow
def test_one_answer_from_a_table_with_no_labels(cli, tmp_path):
    table = pl.read_csv(demo.ANSWERS, infer_schema=False).select("id", "input", "output")
    table.with_columns(cost=pl.lit(0.001)).write_csv(tmp_path / "votes.csv")
    options = ["votes.csv", "--select", "vote", "--gamma", 0.9]
    said = cli("calibrate", *options, "-o", "p.json").stdout
    assert "against 10.0 for the full run" in said
    assert "same as the full run  90." in said
    cli("apply", "p.json", "votes.csv", "-o", "out.csv")
    out = pl.read_csv(tmp_path / "out.csv", infer_schema_length=None)
    assert (len(out), out["spent"].to_list()) == (
        821,
        pytest.approx((out["used"] / 1000).to_list()),
    )
    found = json.loads(
        cli("evaluate", *options, "--splits", 9, "--json", "--report", "r.html").stdout
    )
    assert [one["rule"] for one in found["alternatives"]] == ["first item alone", "full run"]
    assert "Cost per thousand" in (tmp_path / "r.html").read_text("utf-8")
    assert "No alarm" in cli("audit", "p.json", "votes.csv").stdout
    assert "No further label" in cli("label", *options, "--export", "s.csv").stdout
    cli("label", *options, "--require", "no-worse", "--export", "s.csv")
    assert 0 < len(pl.read_csv(tmp_path / "s.csv", infer_schema=False)) < 500
    table.rename({"output": "answer"}).write_csv(tmp_path / "bare.csv")
    cli("label", "bare.csv", *options[1:], "--require", "no-worse", "--export", "b.csv")
    assert pl.read_csv(tmp_path / "b.csv", infer_schema=False)["output"].count() > 100
    (tmp_path / "shards").mkdir()
    table.with_columns(step=pl.int_range(pl.len()).over("id")).write_parquet(
        tmp_path / "shards" / "0.parquet"
    )
    cli("calibrate", "shards", *options[1:], "-o", "q.json")
    assert "from 821 examples" in cli("apply", "q.json", "shards", "-o", "picked").stdout
