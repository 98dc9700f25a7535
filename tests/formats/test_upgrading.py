"""What 0.1.0 stored opens whole, and is read anew without a paid call."""

import sqlite3
from contextlib import closing

import pytest
from cases import fake_task, numbers
from conftest import ROOT

import confgen
from confgen.formats.store import Store
from confgen.functions import digest
from confgen.live.calls import Calls, Meter
from confgen.live.threads import blocking
from confgen.tasks.claims import Claims

STORED = ROOT / "tests" / "stored"
UNPAID = {"function": pytest.fail, "name": "simulated"}


@pytest.fixture
def stored(tmp_path):
    def restore(name):
        with closing(sqlite3.connect(path := tmp_path / "run.db")) as store:
            store.executescript((STORED / f"{name}.sql").read_text("utf-8"))
        return path

    return restore


def test_collecting_again_scores_and_judges_anew(stored):
    old = confgen.read(db := stored("run-1-agreement"))
    assert (old.scores.tolist(), old.labels.tolist()) == ([1, 2] * 3, [1, 1] * 3)
    task = confgen.Task(UNPAID, budget=2, scorer="agreement", judge="numeric")
    policies = [confgen.load(STORED / "live-policy-1-agreement.json"), confgen.calibrate(old, 0.5)]
    questions = [{"id": f"q{k}", "input": f"Q{k}", "reference": r"-\frac{1}{8}"} for k in range(3)]
    assert confgen.collect(task, questions, db).calls == 0
    new = confgen.read(db)
    assert (new.scores.tolist(), new.labels.tolist()) == ([1, 1] * 3, [0, 1] * 3)
    assert new.columns.values("answer")[1] == r"-\frac{1}{8}"
    for policy in policies:
        assert "scores and labels come from confgen 0.1.0" in policy.promise
        assert len(policy.apply(old)) == 3
        with pytest.raises(confgen.Error, match="`confgen collect` again"):
            confgen.Runner(policy, task)
        with pytest.raises(confgen.Error, match="`confgen collect` again"):
            policy.apply(new)
    fresh = confgen.Runner(confgen.calibrate(new, 0.5), task).policy
    assert "0.1.0" not in fresh.promise
    with pytest.raises(confgen.Error, match="way of reading"):
        fresh.apply(old)


def test_stored_follow_ups_are_not_asked_again(stored, fake):
    old = confgen.read(db := stored("run-1-asked"))
    confgen.collect(
        fake_task(fake, budget=2, scorer="stated-confidence", judge="model"), numbers(3), db
    )
    assert not fake.requests
    assert confgen.read(db).scores.tolist() == old.scores.tolist()


def test_a_policy_whose_scorer_means_the_same_still_runs(stored, fake):
    with Store(db := stored("run-1")) as store:
        store.set("keep_judged", True)
    policy = confgen.calibrate(confgen.read(db), 0.3)
    with closing(confgen.Runner(policy, base_url=fake.url)) as runner:
        assert runner.run("Say 1").calls


def test_labels_follow_their_claims_when_the_split_changes(stored):
    old = confgen.read(db := stored("run-1-claims"))
    assert old.columns.values("output").tolist() == ["Prof.", "Example wrote it.", "It is long."]
    confgen.collect(Claims(UNPAID, budget=2), [{"id": "q0", "input": "Q"}], db)
    with Store(db) as store:
        assert store.labels() == [(1, 1, "rater", 0)]
        assert store.get("retired label 1/1/rater")["output"] == "Example wrote it."
    assert confgen.read(db).columns.values("output")[1] == "It is long."


@pytest.mark.parametrize(("temperature", "calls"), [(0.7, 0), (1, 1)])
def test_a_stated_confidence_is_reused_only_at_todays_temperature(fake, temperature, calls):
    stage = fake_task(fake, sampling={"temperature": temperature}).stage
    messages = [{"role": "user", "content": "A percentage?"}]
    key = digest(stage.settings.identity, messages, {"temperature": 0.0, "max_tokens": 12}, False)
    made = Calls(Meter(), "salt", {f"ask {key}": [{"text": "90%"}]})
    blocking(stage.ask(made, messages))
    blocking(stage.close())
    assert len(fake.requests) == calls


def test_a_store_of_version_1_is_changed_only_when_it_is_written_to(stored):
    def state():
        with closing(sqlite3.connect(db)) as store:
            calls = store.execute("SELECT key, result FROM calls ORDER BY example, key").fetchall()
            return store.execute("PRAGMA user_version").fetchone()[0], calls

    before = confgen.read(db := stored("run-1-agreement"))
    version, calls = state()
    assert (version, calls[0][0]) == (1, "sample 0")
    Store(db).close()
    assert state() == (2, [(f"simulated: {key}", result) for key, result in calls])
    assert confgen.read(db).labels.tolist() == before.labels.tolist()


def test_a_policy_of_version_2_opens():
    policy = confgen.load(STORED / "cascade-policy-2.json")
    used = [policy.run([("a", score), ("b", 0)]).used for score in (-0.01, -3)]
    assert (policy.n, used) == (500, [1, 2])
