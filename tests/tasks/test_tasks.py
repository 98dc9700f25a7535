"""The example on each task's page, and the rules that are particular to each task."""

import asyncio
import itertools
import json
import random
import runpy
import threading

import numpy as np
import pytest
from conftest import ROOT, SMALL_MODEL, excerpt

import confgen
from confgen.completions import Reply
from confgen.models.calls import Account, Calls
from confgen.tasks.agents import Retrying
from confgen.tasks.claims import Claims
from confgen.tasks.clarify import Chat, Clarifier
from confgen.tasks.loading import load_task
from confgen.tasks.passages import Passages

pytestmark = pytest.mark.filterwarnings(
    "ignore:::(diffusers|torch|transformers|sklearn)", "ignore::FutureWarning"
)


@pytest.fixture
def example(tmp_path, monkeypatch, needs, capsys):
    """Run a page's example. Its last line must be what it prints last, unless that `varies`."""
    monkeypatch.chdir(tmp_path)

    def run(name, *modules, varies=False, edit=str):
        needs(*modules)
        code = excerpt(f"docs/tasks/{name}.md")
        (tmp_path / "page.py").write_text(edit(code), encoding="utf-8")
        made = runpy.run_path("page.py")
        assert varies or code.endswith(f"\n# {capsys.readouterr().out.splitlines()[-1]}\n")
        return made

    return run


@pytest.fixture
def digits(needs, monkeypatch):
    needs("diffusers", "sklearn")
    monkeypatch.syspath_prepend(ROOT / "examples")
    import digits

    return digits


@pytest.mark.slow
def test_images(example, digits, tmp_path):
    digits.train().save_pretrained(tmp_path / "pipeline")
    (tmp_path / "prompts.txt").write_text("\n".join(digits.prompts(200)))
    (tmp_path / "training").mkdir()
    for place in digits.REPEATED.values():
        digits.picture(place).save(tmp_path / "training" / f"{place}.png")
    # The tiny pipeline's latents are its pixels.
    made = example(
        "images", varies=True, edit=lambda code: code.replace("=2.0", '=2.0, output_type="latent"')
    )
    task, judge = made["task"], made["judge"]
    data = confgen.read("images.db")
    assert 0.3 < data.labels[::5].mean() < 0.7
    runner, steps = confgen.Runner(made["policy"], task), []
    task.pipeline.unet.register_forward_hook(lambda *_: steps.append(1))
    answers = [runner.run(prompt) for prompt in digits.prompts(120, seed=1)]
    assert np.mean([judge(None, answer.outputs[0]) for answer in answers]) > 0.7
    # Two steps an item, one for each word's influence, and all ten only for the picked image.
    assert len(steps) == sum(2 * len(a.items) + 4 * (len(a.items) > 1) + 10 for a in answers)
    changed = [
        (a.items[0].columns["prompt"], a.items[1].columns["prompt"]) for a in answers if a.items[1:]
    ]
    assert all(sum(map(str.__ne__, old.split(), new.split())) == 1 for old, new in changed)
    calls, words = Calls(Account(), "salt"), list(digits.REPEATED)[-1].split()

    def norm_with(place, word):
        prompt = " ".join([*words[:place], word, *words[place + 1 :]])
        return task.paint(prompt, calls.seed(0), 1)["norms"][0]

    norms = [norm_with(*change) for change in asyncio.run(task._changes(words, calls))]
    assert norms == sorted(set(norms))


@pytest.mark.model
def test_choosing_an_intent_with_a_real_model(example):
    turn = example("clarify", "transformers", "onnxruntime", varies=True)["turn"]
    assert (turn.kind, turn.intent) == ("answer", "lost")
    assert turn.text


@pytest.mark.model
def test_clarity_with_a_real_model_and_a_simulated_user(needs, cli, db):
    needs("transformers")
    model, sampling = {"provider": "transformers", "name": SMALL_MODEL}, {"max_tokens": 8}
    task = Clarifier(model, user=lambda *_: "Red.", judge="given", budget=2, sampling=sampling)
    confgen.collect(task, [{"input": "I want a hat.", "labels": [0, 1]}] * 5, db)
    data = confgen.read(db)
    assert data.columns.values("input")[1].endswith("\nUser: Red.")
    assert data.scores.max() > 0
    cli("calibrate", db, "--gamma", 0.8, "-o", "chat.json")
    assert cli("chat", "chat.json", input="I want a hat.\nRed.\n").stdout.count("bot> ") == 2


def clarifier(asked, exhausted):
    def model(messages):
        asked.append("question" if "Ask the user" in messages[-1]["content"] else "answer")
        return f"{asked[-1]} after {len(messages)}"

    def clear(example, turns):
        return "".join(turn["content"] for turn in turns).count("!")

    return Clarifier(
        model,
        scorer=clear,
        judge="given",
        budget=3,
        rule={"select": "first", "exhausted": exhausted},
    )


@pytest.mark.parametrize(("exhausted", "ending"), [("keep", "answer"), ("abstain", "abstain")])
def test_the_answer_is_generated_only_at_the_turn_that_stops(tmp_path, exhausted, ending):
    task = clarifier(asked := [], exhausted)
    talk = {"input": "Hi", "exchanges": [["?", "this!"], ["?", "that"]], "labels": [0, 1, 1]}
    confgen.collect(task, [talk] * 30, tmp_path / "run.db")
    assert not asked
    data = confgen.read(tmp_path / "run.db")
    chat = Chat(confgen.calibrate(data, 0.9), task)
    state = json.loads(json.dumps(chat.reply("Hi").state))
    assert chat.reply("this!", state).text == "answer after 3"
    assert asked == ["question", "answer"]
    assert chat.reply("um", chat.reply("er", state).state).kind == ending
    with pytest.raises(confgen.Error, match="past turn"):
        Chat(confgen.calibrate(data, 0.9, select=confgen.First()), task)


def reading_model(asked):
    """A model whose chance of "Yes" is the same for every conversation."""

    def model(messages):
        asked.append(messages[-1]["content"])
        return Reply("Yes", first_tokens={"Yes": -0.5, "No": -1.0})

    return model


TALKS = [{"input": "Hi", "exchanges": [["?", "this"]] * 3, "labels": [0, 1, 1, 1]}] * 20


def test_a_clarity_score_that_says_nothing_counts_the_turns(tmp_path):
    task = Clarifier(reading_model([]), judge="given")
    confgen.collect(task, TALKS, tmp_path / "run.db")
    chat = Chat(confgen.calibrate(confgen.read(tmp_path / "run.db"), 0.9), task)
    assert chat.reply("this", chat.reply("Hi").state).kind == "answer"
    assert Clarifier(str, rule={"accumulate": "max"}).rule["accumulate"] == "max"
    assert "accumulate" not in Clarifier(str, scorer=max).rule  # Its scores may be negative.


def test_a_policy_of_the_earlier_default_scorer_keeps_its_question(tmp_path):
    model = {"function": reading_model(asked := []), "name": "reader"}
    task = Clarifier(model, scorer="self-assessment", judge="given")
    confgen.collect(task, TALKS, tmp_path / "run.db")
    policy = confgen.calibrate(confgen.read(tmp_path / "run.db"), 0.9)
    asked.clear()
    Chat(policy, Clarifier(model)).reply("Hi")
    assert asked[0] == "User: Hi\n\nIs it clear exactly what the user wants? Reply with Yes or No."
    with pytest.raises(confgen.Error, match="another scorer"):
        Chat(policy, Clarifier(model, scorer="clarity"))


@pytest.mark.parametrize("scorer", [None, lambda *_: 1])
def test_attempts_that_cannot_be_told_apart_are_not_all_spent(tmp_path, scorer):
    tries = itertools.count()
    task = Retrying(lambda _: f"try {next(tries) % 4}", scorer, lambda _, text: text == "try 1")
    confgen.collect(task, [f"task {k}" for k in range(40)], tmp_path / "run.db")
    runner = confgen.Runner(confgen.calibrate(confgen.read(tmp_path / "run.db"), 0.5), task)
    assert {len(runner.run("go").items) for _ in range(60)} == {1, 2}


def test_one_attempt_is_not_picked_without_a_scorer():
    with pytest.raises(confgen.Error, match="takes a `scorer`"):
        Retrying(str, rule={"select": "first"})


def test_retrying_beats_one_attempt(example):
    answers = example("agents", varies=True)["answers"]
    assert sum(answer.outputs == ("42",) for answer in answers) > 120
    assert all(answer.calls == len(answer.items) <= 4 for answer in answers)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_crash_or_a_time_out_is_a_failed_item(tmp_path, asynchronous):
    tries, release = itertools.count(), threading.Event()

    def blocking(example):
        assert "reference" not in example
        step = next(tries) % 3
        return release.wait() if step == 1 else f"done {step // step}"

    async def awaited(example):
        step = next(tries) % 3
        return await asyncio.Event().wait() if step == 1 else f"done {step // step}"

    task = Retrying(
        awaited if asynchronous else blocking, lambda *_: 1, "contains", budget=3, timeout=0.2
    )
    assert not confgen.collect(
        task, [{"input": "go", "reference": "done"}] * 5, tmp_path / "run.db"
    ).pending
    data = confgen.read(tmp_path / "run.db")
    assert data.labels.tolist() == [0, 0, 1] * 5
    assert data.columns.values("crash")[:2].tolist() == ["ZeroDivisionError", "TimeoutError"]
    assert confgen.Runner(confgen.calibrate(data, 0.8), task).run("go").outputs == (
        "",
        "",
        "done 1",
    )
    release.set()


def test_forest(example):
    made = example("forest", "sklearn")
    from sklearn.base import clone
    from sklearn.frozen import FrozenEstimator

    forest, pruned, x, y = made["forest"], made["pruned"], made["x"][1000:], made["y"][1000:]
    held_out = made["x"][900:1000], made["y"][900:1000]
    picked = pruned.select_trees(x)
    right = (
        np.column_stack([tree.predict(x) for tree in forest.estimators_]) == y[:, None]
    ) & picked
    assert np.mean(right.sum(axis=1) >= 30) > 0.84
    assert set(picked.sum(axis=1)) == {30}
    carried = (right.sum(axis=1) >= 30) & (picked.sum(axis=1) <= 59)
    assert carried.any()
    assert (pruned.predict(x) == y)[carried].all()
    again = clone(pruned.set_params(estimator=FrozenEstimator(forest))).fit(*held_out)
    assert again.policy_ == pruned.policy_
    by_leaf = again.set_params(scorer="leaf").fit(*held_out)
    picked = by_leaf.select_trees(x)
    assert 30 < picked.sum(axis=1).mean() < 80
    with pytest.raises(confgen.Error, match="agreement"):
        again.set_params(scorer="depth").fit(x, y)


@pytest.mark.model
def test_claims_with_a_real_model(llama, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("OPENAI_BASE_URL", llama)
    plain = load_task(ROOT / "examples" / "claims.toml")
    sections = {name: plain.generator()[name] for name in ("prompt", "sampling")}

    def on_topic(example, claim):
        return example["input"] in claim

    task = Claims({"name": "smollm2", "batch": 4}, budget=4, judge=on_topic, **sections)
    topics = [
        "Paris",
        "London",
        "Rome",
        "Japan",
        "Egypt",
        "Spain",
        "China",
        "India",
        "Brazil",
        "Canada",
    ]
    confgen.collect(task, topics, tmp_path / "claims.db")
    data = confgen.read(tmp_path / "claims.db")
    assert data.lengths.mean() > 1.5
    assert 0 <= data.scores.min() < data.scores.max() <= 1
    cli("calibrate", "claims.db", "--gamma", 0.3, "--require", "precision", "-o", "claims.json")
    answer = json.loads(cli("run", "claims.json", "Italy", "--json").stdout)
    threshold = confgen.load(tmp_path / "claims.json").threshold
    assert len(answer["outputs"]) == sum(score > threshold for score in answer["scores"])
    assert answer["calls"] == 4


def test_claims_that_other_samples_do_not_bear_out_are_dropped(example, monkeypatch):
    monkeypatch.setattr("random.randrange", random.Random(0).randrange)
    example("claims")


@pytest.mark.model
def test_retrieval_with_a_real_model(example):
    example("passages", "transformers")


def test_ranked_passages_are_the_best_few_whatever_their_scores(tmp_path):
    def length(_, passage):
        return len(passage)

    task = Passages(length)
    text = {"input": "?", "passages": ["a", "bbb", "cc", "dd"], "labels": [0, 1, 1, 0]}
    confgen.collect(task, [text] * 20, tmp_path / "run.db")
    policy = confgen.calibrate(confgen.read(tmp_path / "run.db"), 0.9)
    tied = {"input": "?", "passages": ["x", "y", "z"]}
    assert confgen.Runner(policy, task).run(tied).outputs == ("x", "y")
    with pytest.raises(confgen.Error, match="ranked"):
        confgen.Runner(policy, Passages(length, ranked=False))
    confgen.collect(Passages(length, ranked=False), [text] * 20, tmp_path / "run.db")
    by_score = confgen.calibrate(confgen.read(tmp_path / "run.db"), 0.9)
    assert confgen.Runner(by_score, task).run(tied).outputs == ()


def test_a_span_locates_an_error_even_among_repeated_steps(tmp_path):
    task = Passages(lambda _, step: "error" in step, rule={"select": "span", "require": "any"})
    run = {
        "input": "Run",
        "passages": ["ok", "error", "ok", "error", "ok"],
        "labels": [0, 0, 0, 1, 0],
    }
    confgen.collect(task, [run] * 20, tmp_path / "run.db")
    data = confgen.read(tmp_path / "run.db")
    assert data.labels[:5].tolist() == run["labels"]
    assert confgen.Runner(confgen.calibrate(data, 0.9), task).run(run).selection.indices == (
        1,
        2,
        3,
    )


@pytest.fixture
def untrained(digits):
    from confgen.tasks.images import Unmemorized

    return lambda **options: Unmemorized(
        digits.untrained(), lambda *_: 1, budget=2, **digits.OPTIONS | options
    )


@pytest.mark.parametrize("score_steps", [None, 1])
def test_a_blanked_image_is_neither_admissible_nor_returned(untrained, tmp_path, score_steps):
    task, flagged = untrained(score_steps=score_steps, output_type="pil", num_inference_steps=2), []
    task.pipeline.run_safety_checker = lambda image, *_: (
        image * (not flagged) - len(flagged),
        [bool(flagged)],
    )
    confgen.collect(task, [f"plain one in {k}" for k in range(9)], tmp_path / "safe.db")
    policy = confgen.calibrate(confgen.read(tmp_path / "safe.db"), 0.5)
    assert confgen.Runner(policy, task).run("plain two").outputs[0].startswith("data:image")
    flagged.append(True)
    confgen.collect(task, ["plain two"], tmp_path / "flagged.db")
    assert confgen.read(tmp_path / "flagged.db").labels.tolist() == [0, 0]
    assert confgen.Runner(policy, task).run("plain two").outputs == (None,)


def test_two_images_are_not_taken_for_the_two_halves_of_guidance(untrained, tmp_path):
    task = untrained(num_images_per_prompt=2, guidance_scale=1.0)
    with pytest.raises(confgen.CallFailed, match="guidance_scale above 1"):
        confgen.collect(task, ["plain two"], tmp_path / "run.db")
