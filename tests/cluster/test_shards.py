"""Folders of shards give the in-memory result, on one machine and on Ray; and models on Ray."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from cases import GAMMAS, NAMES, REQUIREMENTS, contents, datasets, numbers, rules, selector
from conftest import ROOT, SMALL_MODEL, excerpt
from hypothesis import given, settings
from hypothesis import strategies as st
from local_ray import local_ray

import confgen

pytestmark = pytest.mark.filterwarnings("ignore")


def scatter(table, folder, files=4):
    """Rows go to random files, so that nearly every example straddles some."""
    folder.mkdir()
    shuffled = table.sample(fraction=1, shuffle=True, seed=0)
    for number, shard in enumerate(shuffled.iter_slices(len(table) // files + 1)):
        shard.write_parquet(folder / f"{number}.parquet")
    return folder


def simulated(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(2, 8, n)
    scores = rng.random(lengths.sum())
    steps = np.concatenate([np.arange(length) for length in lengths])
    labels = (scores * rng.random(len(scores)) ** 0.2).round(2)
    return pl.DataFrame(
        {
            "id": np.repeat(np.arange(n), lengths),
            "step": steps,
            "score": scores,
            "admissible": labels,
        }
    )


def outcome(calibrate):
    try:
        return calibrate()
    except confgen.Unreachable:
        return None


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("confgen.tables.shards.ROWS_AT_ONCE", 5000)
    monkeypatch.setattr("confgen.cluster.merging.SAMPLED", 2)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    data=st.data(), gamma=GAMMAS, name=st.sampled_from(NAMES), require=st.sampled_from(REQUIREMENTS)
)
def test_the_policy_is_the_in_memory_one(tmp_path_factory, monkeypatch, data, gamma, name, require):
    monkeypatch.setattr("confgen.tables.shards.ROWS_AT_ONCE", 6)
    rule, examples = data.draw(rules(name, require)), data.draw(datasets(name, fewest=3, most=12))
    rows = [
        (k, t, float(s), float(a), o)
        for k, one in enumerate(examples)
        for t, (s, a, o) in enumerate(zip(*one, strict=True))
    ]
    table = pl.DataFrame(rows, ["id", "step", "score", "admissible", "output"], orient="row")
    shards = confgen.Shards(scatter(table, tmp_path_factory.mktemp("data") / "shards"))
    options = {
        "select": selector(rule),
        "require": require,
        "monotone": data.draw(st.sampled_from(["enforce", "assume"])),
    }
    expected = outcome(lambda: confgen.calibrate(confgen.read(table), gamma, **options))
    assert outcome(lambda: shards.calibrate(gamma, **options)) == expected


@pytest.fixture(scope="module")
def ray_address(needs):
    needs("ray")
    with local_ray() as address:
        yield address


@pytest.fixture(params=["one machine", "ray"])
def address(request):
    return request.getfixturevalue("ray_address") if request.param == "ray" else None


@pytest.mark.slow
def test_calibrate_and_apply(address, tmp_path, cli):
    table = simulated()
    shards, samples = (
        confgen.Shards(scatter(table, tmp_path / "shards"), ray=address),
        confgen.read(table),
    )
    options = {"select": "cover", "require": "recall", "confidence": 0.9}
    assert shards.calibrate(0.7, **options) == confgen.calibrate(samples, 0.7, **options)
    on_ray = ["--ray", address] if address else []
    printed = cli("calibrate", "shards", "--gamma", 0.55, "-o", "p.json", "--json", *on_ray).stdout
    policy = confgen.calibrate(samples, 0.55)
    assert json.loads(printed)["threshold"] == policy.threshold
    assert shards.apply(policy, tmp_path / "picked")["examples"] == 3000
    picked = pl.read_parquet(tmp_path / "picked").sort("id", "step").select(table.columns)
    assert picked.equals(table.filter(policy.apply(samples).picked))
    with pytest.raises(confgen.Error, match="cut short by a policy"):
        confgen.Shards(tmp_path / "picked").calibrate(0.5)
    assert "new folder" in cli("apply", "p.json", "shards", "-o", "picked", status=2).stderr


@pytest.mark.slow
def test_a_fault_in_one_shard_is_named(address, tmp_path):
    scatter(simulated().filter((pl.col("id") != 7) | (pl.col("step") != 0)), tmp_path / "shards")
    with pytest.raises(confgen.Error, match=r"example '7'.*step 0 is missing"):
        confgen.Shards(tmp_path / "shards", ray=address).calibrate(0.5)


def test_bets_add_up_over_parts_and_splits(tmp_path):
    table, options = simulated(), {"select": "cover", "require": "recall", "confidence": 0.9}
    data = confgen.read(table)
    assert confgen.Shards(scatter(table, tmp_path / "shards")).calibrate(
        0.7, **options
    ) == confgen.calibrate(data, 0.7, **options)
    result = confgen.evaluate(data, 0.7, splits=2, **options)
    tests = [result.comparison.plan.split(number)[0] for number in range(2)]
    picks = [
        confgen.calibrate(data.take(~one), 0.7, **options).apply(data.take(one)) for one in tests
    ]
    assert result["size"][0] == pytest.approx(np.mean([one.sizes.mean() for one in picks]))


def test_missing_labels_and_cut_logs_are_refused(tmp_path):
    table = simulated().with_columns((pl.col("admissible") > 0.5).cast(float))
    later = pl.col("admissible").cum_sum().over("id") > pl.col("admissible")
    lazy = table.with_columns(pl.when(~later).then("admissible"))
    shards = confgen.Shards(scatter(lazy, tmp_path / "lazy"))
    assert shards.calibrate(0.7).threshold == confgen.calibrate(confgen.read(table), 0.7).threshold
    with pytest.raises(confgen.Error, match="labels that are missing"):
        shards.calibrate(0.7, select="cover", require="recall")
    with pytest.raises(confgen.Error, match="cut short"):
        confgen.Shards(scatter(table.filter(~later), tmp_path / "cut")).calibrate(
            0.5, select="first"
        )


MODEL = """
import os, pathlib, time
def model(messages):
    pathlib.Path({folder!r}, f"{{os.getpid()}}.pid").touch()
    time.sleep(0.02)
    return messages[-1]["content"][4:]
"""


@pytest.mark.slow
def test_collecting_survives_a_killed_worker(ray_address, tmp_path, cli):
    (tmp_path / "mine.py").write_text(MODEL.format(folder=str(tmp_path)))
    (tmp_path / "qa.toml").write_text(
        'budget = 3\nmodel.function = "mine:model"\nscorer.name = "agreement"'
    )
    pl.DataFrame(numbers(100)).write_csv(tmp_path / "q.csv")
    arguments = [
        "collect",
        "qa.toml",
        "q.csv",
        "-o",
        "ray.db",
        "--ray",
        ray_address,
        "--workers",
        "2",
        "--json",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "confgen", *arguments], cwd=tmp_path, stdout=subprocess.PIPE
    ) as run:
        while len(workers := list(tmp_path.glob("*.pid"))) < 2 and run.poll() is None:
            time.sleep(0.01)
        os.kill(int(workers[0].stem), signal.SIGKILL)
        summary = json.loads(run.stdout.read())
    assert (run.returncode, summary["calls"], summary["pending"]) == (0, 300, 0)
    cli("collect", "qa.toml", "q.csv", "-o", "here.db")
    assert contents(tmp_path / "ray.db") == contents(tmp_path / "here.db")


def test_the_example_in_the_docs(ray_address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = confgen.Task({"function": str, "name": "str"}, scorer="agreement", budget=2)
    exec(excerpt("docs/scale.md"), {"confgen": confgen, "task": task, "prompts": ["a", "b"]})
    assert confgen.read("run.db").scores.tolist() == [1, 2, 1, 2]
    with pytest.raises(confgen.Error, match="cluster has 2"), confgen.on_ray(task, "auto", 3):
        pass


@pytest.mark.model
def test_real_models_on_ray(ray_address, tmp_path, needs, monkeypatch):
    needs("diffusers", "sklearn")
    monkeypatch.syspath_prepend(ROOT / "examples")
    import digits

    from confgen.tasks.images import Unmemorized

    # One prompt at a time, as on a worker: in bfloat16, a batch's rounding changes what is drawn.
    task = confgen.Task(
        {"provider": "transformers", "name": SMALL_MODEL, "concurrency": 1},
        sampling={"max_tokens": 4, "seed": 0},
        budget=3,
    )
    questions = ["Name a colour.", "Name a fruit.", "Name a city."]
    confgen.collect(task, questions, tmp_path / "here.db")
    with confgen.on_ray(task, ray_address, workers=2) as remote:
        confgen.collect(remote, questions, tmp_path / "ray.db")
    here, there = (confgen.read(tmp_path / name) for name in ("here.db", "ray.db"))
    assert there.scores == pytest.approx(here.scores, abs=0.2)
    digits.untrained().save_pretrained(tmp_path / "pipeline")
    with confgen.on_ray(
        Unmemorized(str(tmp_path / "pipeline"), **digits.OPTIONS), ray_address, 2
    ) as remote:
        assert confgen.collect(remote, digits.prompts(3), tmp_path / "images.db").calls == 15
