"""From a user's own table to a task, and what the commands say on the way."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys

import httpx2
import numpy as np
import polars as pl
import pytest
from cases import questions
from conftest import ROOT
from fake_provider import CHAT, Provider

import confgen
from confgen.tasks.known_models import LARGE, SMALL
from confgen.tasks.loading import load_task
from confgen.tasks.starting import JOBS, Start

OWN = {
    "QID": [f"n{k}" for k in range(40)],
    "Question": ["'-ish' is \"what\"?", *(f"What is {k}?" for k in range(39))],
    "answer": ["none", *map(str, range(39))],
    "topic": ["a"] * 40,
}


@pytest.mark.parametrize("job", [job for job in JOBS if job != "prose"])
def test_each_job_collects_from_the_table_as_it_is(job, fake, tmp_path):
    pl.DataFrame(OWN).write_excel(table := tmp_path / "own.xlsx")
    Start.of(table, job, [], fake.url, None, {}).write(path := tmp_path / "task.toml")
    confgen.collect(load_task(path), table, tmp_path / "run.db")
    run = confgen.read(tmp_path / "run.db")
    assert run.ids.tolist() == OWN["QID"]
    assert run.columns.values("input")[0] == OWN["Question"][0]
    assert run.columns.values("reference")[-1] == "38"
    assert np.isnan(run.labels).any() == (job not in ("one-answer", "answer-set"))


@pytest.mark.slow
def test_the_hints_lead_from_a_table_to_answers(cli, fake, tmp_path):
    pl.DataFrame(OWN).write_csv(tmp_path / "own.csv")
    printed = cli("init", "own.csv", "--job", "cascade", "--base-url", fake.url).stdout
    dry, real = (shlex.split(line)[1:] for line in printed.splitlines()[-2:])
    assert f"user       {OWN['Question'][0]}" in cli(*dry).stdout
    cli(*real)
    assert pl.read_csv(tmp_path / "out.csv")["QID"].to_list() == OWN["QID"]
    hint = cli("collect", "task.toml", "own.csv", "-o", "run.db").stdout.partition("Next: ")[2]
    assert "Next: confgen run policy.json" in cli(*shlex.split(hint)[1:]).stdout
    cli("run", "policy.json", "own.csv", "-o", "again.csv")
    assert pl.read_csv(tmp_path / "again.csv")["QID"].to_list() == OWN["QID"]
    assert "exists already" in cli("init", "own.csv", status=2).stderr


def test_by_default_an_application_gets_a_cascade_that_changes_no_request(cli, tmp_path):
    hint = "confgen serve task.toml --gamma 0.95 --shadow"
    assert f"  {hint}\n" in cli("init").stdout
    asked = {"model": LARGE, "messages": [{"role": "user", "content": "Who?"}], "top_p": 0.9}
    with Provider().running() as provider:
        env = os.environ | dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"), provider.url)
        serve = [sys.executable, "-m", *shlex.split(hint), "--port", "0"]
        with subprocess.Popen(serve, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as gateway:
            try:
                address = re.search(r"http://[\d.:]+", gateway.stdout.readline().decode())[0]
                assert httpx2.post(address + CHAT, json=asked).json()["model"] == LARGE
            finally:
                gateway.terminate()
                gateway.communicate()
    cheap = asked | {"model": SMALL, "reasoning_effort": "none", "logprobs": True}
    assert [request.body for request in provider.requests] == [asked, cheap]


@pytest.mark.parametrize("cheap", ["gpt-5-mini", "claude-x", "mine"])
def test_a_gateway_sets_nothing_that_log_probabilities_do_not_need(cheap, tmp_path):
    Start.of(None, "gateway", [cheap, LARGE], None, "json", {}).write(path := tmp_path / "t.toml")
    task = load_task(path)
    assert (task.budget, task.answer.kind) == (2, "json")
    assert [stage.sampling.sent() for stage in task.stages] == [{}, {}]


def test_a_table_with_no_job_is_shown_the_way_to_its_own(cli, tmp_path):
    pl.DataFrame(OWN).write_csv(tmp_path / "own.csv")
    hint = cli("init", "own.csv").stdout.splitlines()[-1]
    assert load_task(tmp_path / "task.toml").template.passthrough
    assert "confgen run task-table.toml own.csv" in cli(*shlex.split(hint)[1:]).stdout


@pytest.mark.parametrize(
    ("job", "models", "columns", "advice"),
    [
        ("vote", [], {}, "confgen init FILE --job vote"),
        ("gateway", [], {"input": "a"}, "--column needs a table"),
        ("gateway", ["a"], {}, "--model at least twice"),
        ("vote", ["a", "b"], {}, "--model once"),
    ],
)
def test_a_job_says_what_it_lacks(job, models, columns, advice):
    with pytest.raises(confgen.Error, match=advice):
        Start.of(None, job, models, None, None, columns)


def test_columns_that_cannot_be_guessed_are_asked_for(tmp_path):
    pl.DataFrame({"a": ["x"], "b": ["B"]}).write_csv(table := tmp_path / "t.csv")
    with pytest.raises(confgen.Error, match="--column input=COL"):
        Start.of(table, "vote", [], None, None, {})
    start = Start.of(table, "vote", [], None, None, {"reference": "B"})
    assert (start.columns, start.answer) == ({"input": "a", "reference": "b"}, "choice")


def test_a_mapped_reference_is_kept_from_the_prompt():
    with pytest.raises(confgen.Error, match="only a judge may see"):
        confgen.Task("m", prompt="{input} {Answer}", columns={"reference": "answer"})


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("[sampling]\ntemprature = 1", "Did you mean 'temperature'?"),
        ("temperature = 1", "Did you mean 'temperature' under [sampling]?"),
        ('[rule]\nselect = "vote"\nbudget = 20', "'budget' at the top, above the first"),
        ('[scorrer]\nname = "agreement"', "Did you mean 'scorer'?"),
        ('[judge]\nname = "mach"', "Did you mean 'match'?"),
        ('api_key = "sk-secret"', "Did you mean 'api_key_env'?"),
    ],
)
def test_did_you_mean(tmp_path, text, advice):
    (tmp_path / "t.toml").write_text(f'[model]\nname = "m"\n{text}', "utf-8")
    with pytest.raises(confgen.Error) as error:
        load_task(tmp_path / "t.toml")
    assert advice in str(error.value)
    assert "sk-secret" not in str(error.value)


def test_a_table_of_outputs_keeps_its_own_names(cli, tmp_path):
    table = {"id": range(30), "reply": ["Paris"] * 30, "answer": ["Paris", "Rome"] * 15}
    pl.DataFrame(table).write_csv(tmp_path / "t.csv")
    flags = ["--column", "output=reply", "--column", "reference=answer"]
    scored = ["--score", "agreement", "--label", "match", "-o", "p.json", "--json"]
    found = json.loads(cli("calibrate", "t.csv", "--gamma", 0.4, *flags, *scored).stdout)
    assert found["cutoffs"][0]["ceiling"] == 0.5
    assert "Picked 30" in cli("apply", "p.json", "t.csv", *flags, "-o", "o.csv").stdout


def test_auto_is_suggested_only_where_it_is_much_cheaper(cli, tmp_path):
    _, labels = questions(np.random.default_rng(0), 600)
    tied = confgen.Samples(np.ones(labels.shape), labels).to_frame()
    tied.write_parquet(tmp_path / "tied.parquet")
    tied.with_columns(score="admissible").write_parquet(tmp_path / "known.parquet")
    assert "--accumulate auto" in cli("calibrate", "tied.parquet", "--gamma", 0.75).stdout
    assert "auto" not in cli("calibrate", "known.parquet", "--gamma", 0.3).stdout


def test_several_files_stand_side_by_side_as_each_would_alone(cli, tmp_path):
    for seed, name in enumerate(("old.csv", "new.csv")):
        made = confgen.Samples(*questions(np.random.default_rng(seed), 100 + 50 * seed))
        made.to_frame().write_csv(tmp_path / name)
    flags = ["--gamma", 0.7, "--splits", 20]
    both = json.loads(cli("evaluate", "old.csv", "new.csv", *flags, "--json").stdout)["results"]
    alone = json.loads(cli("evaluate", "new.csv", *flags, "--json").stdout)["results"][0]
    assert both[1] == alone | {"rule": "new.csv: prefix (max), any"}
    printed = cli("evaluate", "old.csv", "new.csv", *flags, "--report", "r.html").stdout
    assert printed.count("is within reach") == 2


def test_long_work_shows_on_a_terminal():
    code = """
import time
from confgen.cli.waiting import waiting
from confgen.tracking import tracked
with waiting("reading"):
    for _ in tracked(range(25), "[bold]splits"):
        time.sleep(0.1)
"""
    reader, terminal = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", code],
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    os.close(terminal)
    with os.fdopen(reader, "rb", 0) as screen:
        assert b"[bold]splits" in screen.read(1 << 16)


def test_a_column_with_a_space_is_offered_as_a_prompt_takes_it(tmp_path):
    table = {"Ticket No": ["a"], "Customer Question": ["Why?"]}
    pl.DataFrame(table).write_csv(tmp_path / "t.csv")
    assert Start.of(tmp_path / "t.csv", "vote", [], None, None, {}).others == ["{ticket_no}"]
    with pytest.raises(confgen.Error, match=r"as \{ticket_no\}"):
        confgen.collect(
            confgen.Task(str, prompt="{customer_question} {Ticket No}"), table, tmp_path / "r.db"
        )


def test_a_run_in_which_nothing_worked_does_not_block_the_corrected_one(tmp_path):
    def mistyped(_):
        raise LookupError

    inputs, log = [f"q{k}" for k in range(20)], tmp_path / "log.db"
    with pytest.raises(confgen.CallFailed):
        confgen.run_all(
            confgen.Task({"function": mistyped, "retries": 0}, rule={"select": "vote"}),
            inputs,
            log,
            gamma=0.8,
        )
    assert not confgen.run_all(
        confgen.Task(lambda _: "a", budget=3), inputs, log, gamma=0.8
    ).pending
    with pytest.raises(confgen.Error, match="another run"):
        confgen.run_all(confgen.Task(lambda _: "a", budget=5), inputs, log, gamma=0.8)


def test_a_runner_closes_the_connections_that_it_made(fake, tmp_path):
    task = confgen.Task({"name": "m", "base_url": fake.url}, budget=3, rule={"select": "vote"})
    confgen.collect(task, OWN["Question"][1:11], tmp_path / "run.db")
    confgen.calibrate(confgen.read(tmp_path / "run.db"), 0.5).save(tmp_path / "p.json")
    code = "import confgen; kept = confgen.Runner(confgen.load('p.json')); kept.run('What is 1?')"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


def as_strict_as_its_provider(body):
    """Reject what the providers' documents say that these models reject."""
    name, effort = body["model"], body.get("reasoning_effort")
    rejected = {"logprobs"} if name.startswith(("claude", "gemini")) else set()
    if name.startswith(("gpt-5", "gpt-6", "o4")):
        can_be_off = name in ("gpt-6-luna", "gpt-6-sol", "gpt-5.4-mini")
        rejected = {"max_tokens", "n"} | (
            {"temperature", "logprobs"} if effort != "none" else set()
        )
        rejected |= {"reasoning_effort"} if effort == "none" and not can_be_off else set()
    elif effort:
        rejected.add("reasoning_effort")
    if name.startswith("gpt-4"):
        return 404, {"error": {"message": "This model has been retired."}}
    if bad := rejected & set(body):
        return 400, {"error": {"message": f"Unsupported parameter: {bad.pop()}"}}
    return None


@pytest.mark.parametrize("job", [job for job in JOBS if job not in ("gateway", "prose")])
@pytest.mark.parametrize(
    "model",
    [
        None,
        "gpt-6-luna",
        "gpt-6.1-sol",
        "gpt-5-mini",
        "gpt-5.4-mini",
        "o4-mini",
        "claude-x",
        "mine",
    ],
)
def test_a_starter_file_works_with_the_model_that_it_names(job, model, fake, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
    fake.script = as_strict_as_its_provider
    pl.DataFrame(OWN)[1:4].write_csv(table := tmp_path / "own.csv")
    models = [model, "gpt-6-astra"][: 1 + (job == "cascade")] if model else []
    Start.of(table, job, models, None, None, {}).write(path := tmp_path / "task.toml")
    assert not confgen.collect(load_task(path), table, tmp_path / "run.db").pending


@pytest.mark.parametrize("cheap", [None, "gpt-6-luna", "gpt-5-mini", "o4-mini", "claude-x", "mine"])
def test_a_starter_file_for_prose_runs_on_the_table(cheap, cli, fake, tmp_path, monkeypatch, needs):
    """A router learns as it goes, so this job has `run` and no `collect`."""
    needs("onnxruntime")
    monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
    fake.script = as_strict_as_its_provider
    pl.DataFrame(OWN)[1:4].write_csv(table := tmp_path / "own.csv")
    models = [cheap, "gpt-6-astra"] if cheap else []
    Start.of(table, "prose", models, None, None, {}).write(tmp_path / "task.toml")
    cli("run", "task.toml", "own.csv", "--gamma", "0.9", "-o", "out.csv")
    replies = pl.read_csv(tmp_path / "out.csv")
    assert replies["QID"].to_list() == OWN["QID"][1:4]
    assert not replies["output"].has_nulls()


def test_a_starter_file_knows_where_another_providers_model_is(tmp_path):
    """Only the task is made, so nothing is called."""
    pl.DataFrame(OWN).write_csv(table := tmp_path / "own.csv")
    Start.of(table, "cascade", ["gemini-x", "claude-x"], None, None, {}).write(tmp_path / "t.toml")
    keys = [stage.settings.api_key_env for stage in load_task(tmp_path / "t.toml").stages]
    assert keys == ["GEMINI_API_KEY", "ANTHROPIC_API_KEY"]


def test_no_example_calls_a_model_that_is_being_retired():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.*")]
    assert not [page.name for page in pages if re.search(r"gpt-4[o.]", page.read_text("utf-8"))]
