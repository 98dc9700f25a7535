"""What earlier releases stored opens whole, and goes on without a paid call."""

import json
import runpy
import sqlite3
from contextlib import closing

import polars as pl
import pytest
from cases import contents, fake_task, numbers
from conftest import ROOT
from fake_endpoint import completion

import confgen
from confgen.formats.store import Store
from confgen.functions import digest
from confgen.tasks.claims import Claims

STORED = ROOT / "tests" / "stored"
UNPAID = {"function": pytest.fail, "name": "simulated"}


@pytest.fixture
def stored(tmp_path):
    def restore(name, file="run.db"):
        with closing(sqlite3.connect(path := tmp_path / file)) as store:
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
def test_a_stated_confidence_is_reused_only_at_todays_temperature(fake, db, temperature, calls):
    def task(scorer):
        sampling = {"temperature": temperature}
        return fake_task(fake, sampling=sampling, budget=1, scorer=scorer, judge=None)

    fake.script = lambda _: completion("7")
    confgen.collect(task("agreement"), numbers(1), db)
    question = "How likely is it that that answer is correct? Reply with a percentage alone."
    turns = {"assistant": "7", "user": question}
    asked = [*task("agreement").prompt(numbers(1)[0])]
    asked += [{"role": role, "content": text} for role, text in turns.items()]
    model = {"provider": "openai", "name": "fake"}
    key = digest(model, asked, {"temperature": 0.0, "max_tokens": 12}, False)
    with Store(db) as store:
        store.add_calls(store.find("q0"), {f"ask {key}": [{"text": "90%"}]})
        store.db.execute("PRAGMA user_version = 2")
    assert confgen.collect(task("stated-confidence"), numbers(1), db).calls == calls


def test_a_likelihood_that_covers_the_reasoning_is_refused(stored, fake):
    with closing(sqlite3.connect(db := stored("run-1"))) as store, store:
        store.execute("UPDATE calls SET result = json_set(result, '$.text', '<think>a</think>0')")
    with Store(db) as store:
        store.set("keep_judged", True)
    policy = confgen.calibrate(confgen.read(db), 0.3)
    with pytest.raises(confgen.Error, match="cover the reasoning"):
        confgen.collect(fake_task(fake, budget=2), numbers(2), db)
    assert confgen.collect(fake_task(fake, budget=2, scorer="agreement"), numbers(2), db).calls == 0
    fake.script = lambda _: completion("a</think>0", tokens=[("a</think>", -1), ("0", -1)])
    with (
        closing(confgen.Runner(policy, base_url=fake.url)) as runner,
        pytest.raises(confgen.CallFailed, match="covered a model's reasoning"),
    ):
        runner.run("Say 1")


def test_a_store_of_version_1_is_changed_only_when_it_is_written_to(stored):
    def state():
        with closing(sqlite3.connect(db)) as store:
            calls = store.execute("SELECT key, result FROM calls ORDER BY example, key").fetchall()
            return store.execute("PRAGMA user_version").fetchone()[0], calls

    before = confgen.read(db := stored("run-1-agreement"))
    version, calls = state()
    assert (version, calls[0][0]) == (1, "sample 0")
    Store(db).close()
    assert state() == (3, [(f"simulated: {key}", result) for key, result in calls])
    assert confgen.read(db).labels.tolist() == before.labels.tolist()


def test_a_policy_of_version_2_opens():
    policy = confgen.load(STORED / "cascade-policy-2.json")
    used = [policy.run([("a", score), ("b", 0)]).used for score in (-0.01, -3)]
    assert (policy.n, used) == (500, [1, 2])


def paid_twice(fake, db, before):
    """Count the requests that did not add a call to the store."""
    return len(fake.requests) - (len(contents(db)[1]) - before)


def test_an_unfinished_batch_of_version_2_goes_on_where_it_stopped(stored, fake, cli, tmp_path):
    calls = contents(stored("batch-2", "out.csv.unfinished.db"))[1]
    stages = {"small": 'price = 0.01\nscorer = "stated-confidence"', "large": "price = 0.1"}
    (tmp_path / "t.toml").write_text(
        "".join(
            f'[[stage]]\nmodel = {{name = "{name}", base_url = "{fake.url}"}}\n{more}\n'
            for name, more in stages.items()
        )
    )
    pl.DataFrame(numbers(40)).write_csv(tmp_path / "q.csv")
    cli("run", "t.toml", "q.csv", "--gamma", 0.6, "-o", "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["id"].to_list() == [f"q{k}" for k in range(40)]
    assert set(calls) <= set(contents(tmp_path / "out.csv.db")[1])
    assert paid_twice(fake, tmp_path / "out.csv.db", len(calls)) == 0


def test_so_does_a_policys(stored, fake, cli, tmp_path):
    calls = contents(stored("log-2", "p.csv.unfinished.db"))[1]
    pl.DataFrame(numbers(40)).write_csv(tmp_path / "q.csv")
    cli("run", STORED / "live-policy-2.json", "q.csv", "-o", "p.csv", "--base-url", fake.url)
    assert pl.read_csv(tmp_path / "p.csv")["used"].sum() == len(calls) + len(fake.requests)
    assert paid_twice(fake, tmp_path / "p.csv.db", len(calls)) == 0


def test_functions_are_still_known_by_what_version_2_recorded(stored):
    own = runpy.run_path(STORED / "functions.py")

    def task(temperature=1, length=2):
        scorer = own["scorer"]({"length": length})
        return confgen.Task(own["make"](temperature), budget=2, scorer=scorer, judge="model")

    old = confgen.read(db := stored("functions-2"))
    confgen.collect(task(), numbers(4), db)
    assert not own["CALLED"]
    assert confgen.read(db).labels.tolist() == old.labels.tolist()
    policy = confgen.load(STORED / "functions-policy-2.json")
    assert confgen.Runner(policy, task()).run("Say 1").outputs
    for other in (task(temperature=2), task(length=3)):
        with pytest.raises(confgen.Error, match="calibrated with another"):
            confgen.Runner(policy, other)


def test_a_gateways_store_of_version_2_goes_on_saving(stored, fake, tmp_path):
    model = {"name": "fake", "base_url": fake.url, "price": 0.01}
    task = confgen.Task(model, budget=5, prompt={"passthrough": True})
    with confgen.SelfCalibrating(task, 0.8, stored("gateway-2")) as own:
        saved, now = json.loads((STORED / "gateway-status-2.json").read_text()), own.status()
        kept = ["id", "name", "requests", "in_full", "calls", "cost", "full_cost", "cost_saved"]
        for before, after in zip(saved["processes"], now["processes"], strict=True):
            assert [after[name] for name in kept] == [before[name] for name in kept]
            assert after["history"][:-1] == [
                {name.replace("alarms", "events"): value for name, value in point.items()}
                for point in before["history"][:-1]
            ]
            assert (after["state"], after["events"]) == (before["state"], before["alarms"])
        assert [one["examples"] for one in now["processes"]] == [50, 3]
        assert not fake.requests
        assert not all(own("Say 7").in_full for _ in range(100))


def classifier(fake):
    """The task of the files `fields-*`. The small model is less sure of its reason where wrong."""

    def script(body):
        kind = int(body["messages"][-1]["content"].split()[-1]) % 3
        category = "b" if body["model"] == "large" and kind == 2 else "a"
        tokens = [('{"reason": "', 0), ("why", -3.0 - kind), ('", "category": "', 0)]
        tokens += [(category, -0.25), ('"}', 0)]
        return completion("".join(text for text, _ in tokens), tokens=tokens)

    fake.script, prices = script, {"small": 0.01, "large": 1}
    return confgen.Task(
        stage=[{"model": {"name": n, "base_url": fake.url}, "price": prices[n]} for n in prices],
        answer={"kind": "json", "fields": ["category"]},
        rule={"require": "same"},
    )


@pytest.mark.parametrize("is_old", [False, True])
def test_a_likelihood_is_of_the_answers_fields_unless_its_store_is_older(stored, fake, db, is_old):
    if is_old:
        stored("fields-2")
    confgen.collect(classifier(fake), [f"Say {k}" for k in range(12)], db)
    assert len(fake.requests) == (6 if is_old else 24)
    scores = [-3.25, -4.25, -5.25] * 4 if is_old else [-0.25] * 12
    assert confgen.read(db).scores[::2].tolist() == scores


@pytest.mark.parametrize("has_task", [False, True])
def test_a_policy_of_version_2_still_scores_the_whole_reply(fake, has_task):
    task, policy = classifier(fake), confgen.load(STORED / "fields-policy-2.json")
    given = {"task": task} if has_task else {"base_url": fake.url}
    with closing(confgen.Runner(policy, **given)) as runner:
        assert [runner.run(f"Say {k}").calls for k in (0, 2)] == [1, 2]


@pytest.mark.parametrize("is_old", [False, True])
def test_so_does_a_gateways_store(stored, fake, db, cli, is_old):
    if is_old:
        stored("fields-gateway-2")
    for _ in range(2):
        with confgen.SelfCalibrating(classifier(fake), 0.8, db) as model:
            model("Say 1")
    cli("export", db, "-o", "runs.csv")
    scores = confgen.read(db.with_name("runs.csv")).scores[::2].tolist()
    assert scores == ([-3.25, -4.25, -5.25, -4.25, -4.25] if is_old else [-0.25] * 2)
