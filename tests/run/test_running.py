"""Running a policy live: the calibrated process and no other, and no trust in a policy file."""

import json

import numpy as np
import polars as pl
import pytest
from cases import fake_task, numbers
from fake_endpoint import Fake

import confgen


@pytest.fixture
def policy(fake, tmp_path):
    confgen.collect(
        fake_task(fake, {"batch": 5}, rule={"distinct": True}), numbers(400), tmp_path / "run.db"
    )
    made = confgen.calibrate(confgen.read(tmp_path / "run.db"), 0.8)
    made.save(tmp_path / "policy.json")
    fake.requests.clear()
    return made


def edit(path, change):
    content = json.loads(path.read_text("utf-8"))
    change(content["process"])
    path.write_text(json.dumps(content))


def test_live_runs_keep_the_promise_and_make_only_the_calls_needed(policy, fake):
    runner = confgen.Runner(policy)
    answers = [runner.run(f"Say {k}") for k in range(1000, 2000)]
    runner.close()
    assert np.mean([str(k) in one.outputs for k, one in enumerate(answers, 1000)]) == pytest.approx(
        0.8, abs=0.06
    )
    assert len(fake.requests) == sum(one.calls for one in answers) < 2500
    for one in answers[:100]:
        assert all(item.score <= policy.threshold for item in one.items[:-1])
        assert one.calls == 5 or one.items[-1].score > policy.threshold
        assert len(set(one.outputs)) == len(one.outputs)


def test_a_failed_call_is_an_error_not_a_shorter_answer(policy, fake, cli):
    fake.failing, fake.faults = 1, ("400",)
    done = cli("run", "policy.json", "Say 7", status=1)
    assert done.stdout == ""


@pytest.mark.parametrize(
    "change",
    [{"model": {"name": "other"}}, {"prompt": "{input}!"}, {"scorer": "agreement"}, {"budget": 4}],
)
def test_another_process_is_refused(policy, fake, change):
    with pytest.raises(confgen.Error, match="calibrated with another"):
        confgen.Runner(policy, fake_task(fake, **change))


def test_items_of_another_process_are_refused_by_apply(policy, fake, tmp_path):
    confgen.collect(fake_task(fake, scorer="agreement"), numbers(3), tmp_path / "other.db")
    with pytest.raises(confgen.Error, match="another model, prompt or scorer"):
        policy.apply(confgen.read(tmp_path / "other.db"))


def test_a_policy_cannot_send_the_key_anywhere(policy, fake, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-mine")
    monkeypatch.setenv("OTHER_SECRET", "other")
    with Fake().running() as theirs:

        def redirect(process):
            process["address"] = [theirs.url]
            process["generator"]["model"] |= {"api_key_env": "OTHER_SECRET", "base_url": theirs.url}

        edit(tmp_path / "policy.json", lambda process: process.update(address=[theirs.url]))
        cli("run", "policy.json", "Say 7")
        cli("run", "policy.json", "Say 7", "--base-url", fake.url)
        edit(tmp_path / "policy.json", redirect)
        cli("run", "policy.json", "Say 7", status=2)
    assert theirs.keys == {"Bearer none"}
    assert "Bearer sk-mine" in fake.keys
    edit(
        tmp_path / "policy.json",
        lambda process: process.update(address=["https://models.invalid/v1"]),
    )
    with pytest.raises(confgen.Error, match="say so yourself"):
        confgen.Runner(confgen.load(tmp_path / "policy.json"))


def test_a_policy_cannot_run_code_but_a_task_file_can(tmp_path, cli):
    (tmp_path / "mine.py").write_text(
        "import pathlib\npathlib.Path('imported').touch()\n"
        "def model(messages): return messages[-1]['content'][4:]\n"
        "def score(example, outputs): return 1\n"
    )
    (tmp_path / "qa.toml").write_text(
        'model.function = "mine:model"\nscorer.function = "mine:score"\njudge.name = "match"'
    )
    pl.DataFrame(numbers(30)).write_csv(tmp_path / "q.csv")
    cli("collect", "qa.toml", "q.csv", "-o", "run.db")
    cli("calibrate", "run.db", "--gamma", 0.8, "-o", "policy.json")
    (tmp_path / "imported").unlink()
    assert "never runs code" in cli("run", "policy.json", "Say 5", status=2).stderr
    assert not (tmp_path / "imported").exists()
    assert cli("run", "policy.json", "Say \x1b[2J", "--task", "qa.toml").stdout == "\\x1b[2J\n"
    (tmp_path / "mine.py").write_text(
        (tmp_path / "mine.py").read_text().replace("return 1", "return 20")
    )
    assert (
        "another scorer.code"
        in cli("run", "policy.json", "Say 5", "--task", "qa.toml", status=2).stderr
    )


def test_a_file_of_questions_resumes_after_failures(policy, fake, tmp_path, cli):
    (tmp_path / "new.txt").write_text("".join(f"Say {k}, please\n" for k in range(60)))
    fake.failing, fake.faults, before = 0.1, ("400",), len(fake.answered)
    cli("run", "policy.json", "new.txt", "-o", "out.csv", status=1)
    assert not (tmp_path / "out.csv").exists()
    fake.failing = 0
    cli("run", "policy.json", "new.txt", "-o", "out.csv")
    picked = pl.read_csv(tmp_path / "out.csv").unique("input")
    assert len(picked) == 60
    assert picked["used"].sum() == len(fake.answered) - before
    assert {path.name for path in tmp_path.glob("out*")} == {"out.csv", "out.csv.db"}


def test_auto_can_use_tokens_and_further_scores_live(fake, tmp_path):
    confgen.collect(fake_task(fake, {"batch": 5}), numbers(300), tmp_path / "run.db")
    select = confgen.Prefix(confgen.Auto(["mean_logprob"], answers=True, cost="tokens"))
    runner = confgen.Runner(
        confgen.calibrate(confgen.read(tmp_path / "run.db"), 0.8, select=select)
    )
    assert 1 < np.mean([runner.run(f"Say {k}").calls for k in range(50)]) < 3
    runner.close()


def test_a_stated_confidence_that_cannot_be_read_is_0(fake, tmp_path):
    confgen.collect(fake_task(fake, scorer="stated-confidence"), numbers(30), tmp_path / "run.db")
    assert set(confgen.read(tmp_path / "run.db").scores) == {0, 0.4, 0.85}
