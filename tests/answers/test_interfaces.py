"""Kinds of answer in a task file, in Python and on tables. The replies are simulated."""

import asyncio
import json
import random
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from cases import fake_task, numbers

import confgen
from confgen.answers import maths

WRITERS = {
    "text": ({}, lambda k, style: ["Item {}", "**item {}.**"][style].format(k)),
    "choice": ({}, lambda k, style: ["({})", "The answer is {}."][style].format("ABCD"[k])),
    "number": ({}, lambda k, style: ["{}", "After 9 steps: ${}.00"][style].format(k)),
    "math": ({}, lambda k, style: ["x + {}", r"So \boxed{{{} + x}}"][style].format(k + 1)),
    "json": ({"fields": ["a"]}, lambda k, style: json.dumps({"why": style, "a": k})),
    "code": ({}, lambda k, style: ["f({})", "Try:\n```py\nf({})\n```"][style].format(k)),
    "pattern": ({"pattern": r"=(\d)"}, lambda k, style: f"{style}={k}"),
    "function": ({"function": "own:last"}, lambda k, style: f"{style}{k}"),
}
OWN = """
import json, pathlib
REPLIES = json.loads(pathlib.Path(__file__).with_name("replies.json").read_text())
def model(messages):
    return REPLIES[messages[-1]["content"]].pop(0)
def last(reply):
    return reply[-1]
"""


@pytest.mark.parametrize("kind", WRITERS)
def test_every_kind_in_a_task_file_and_on_its_table(kind, tmp_path, cli, needs):
    needs(*["math_verify"] * (kind == "math"))
    (settings, write), rng = WRITERS[kind], random.Random(0)
    said = np.array([rng.choices(range(3), [3, 1, 1], k=4) for _ in range(30)])
    replies = {
        f"q{k}": [f"<think>{write(3, 0)}</think>{write(one, rng.randrange(2))}" for one in row]
        for k, row in enumerate(said.tolist())
    }
    (tmp_path / "replies.json").write_text(json.dumps(replies))
    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "task.toml").write_text(
        'budget = 4\nmodel.function = "own:model"\nscorer.name = "agreement"\n'
        f'judge.name = "match"\n[answer]\nkind = "{kind}"\n'
        + "".join(f"{k} = {json.dumps(v)}" for k, v in settings.items())
    )
    questions = {"input": list(replies), "reference": write(0, 0), "answer": "the input's own"}
    pl.DataFrame(questions).write_csv(tmp_path / "questions.csv")
    cli("collect", "task.toml", "questions.csv", "-o", "run.db")
    counts = [(row[: t + 1] == row[t]).sum() for row in said for t in range(4)]
    stored = confgen.read(tmp_path / "run.db")
    assert (stored.scores.tolist(), stored.labels.tolist()) == (
        counts,
        (said == 0).ravel().tolist(),
    )
    assert confgen.read(tmp_path / "run.db", score="agreement").scores.tolist() == counts

    cli("export", "run.db", "-o", "run.csv")
    assert confgen.read(tmp_path / "run.csv", score="agreement").scores.tolist() == counts
    table = pl.read_csv(tmp_path / "run.csv", infer_schema=False)
    assert set(table["input_answer"]) == {"the input's own"}
    table.select("id", "step", "output", "reference").write_csv(tmp_path / "bare.csv")
    flag = ":".join([kind, *np.ravel(list(settings.values()))])
    options = ["--score", "agreement", "--label", "match", "--answer", flag, "--gamma", 0.8]
    cli("calibrate", "bare.csv", *options, "-o", "p.json")
    policy = confgen.calibrate(stored, 0.8)
    assert confgen.load(tmp_path / "p.json").threshold == policy.threshold
    again = ["--answer", flag] * (kind == "function")
    applied = json.loads(cli("apply", "p.json", "bare.csv", "--json", *again).stdout)
    assert applied["used"] == policy.apply(stored).used.sum()


def test_an_answer_column_is_taken_as_it_stands():
    table = {"id": [1] * 4, "output": ["x"] * 4, "answer": ["1,000", "1000", None, "1000"]}
    assert confgen.read(table, score="agreement").scores.tolist() == [1, 1, 0, 2]
    assert confgen.read(table, score="agreement", answer="number").scores.tolist() == [1, 2, 0, 3]


def test_a_column_of_right_answers_is_not_taken_for_the_models():
    table = {"id": np.arange(60) // 2, "output": ["4", "5"] * 30, "answer": ["4"] * 60}
    with pytest.raises(confgen.Error, match="--column reference=answer"):
        confgen.read(table | {"reference": ["4"] * 60}, score="agreement", label="match")


def test_a_judge_still_sees_the_inputs_own_answer_column(tmp_path):
    def judge(example, output):
        return output == example["answer"]

    task = confgen.Task(lambda _: "5", budget=1, scorer="agreement", judge=judge)
    confgen.collect(task, [{"input": "2 + 2?", "answer": "4"}], tmp_path / "run.db")
    assert confgen.read(tmp_path / "run.db").labels.tolist() == [0]


def test_auto_compares_answers_alike_in_calibration_and_production(tmp_path):
    rng = np.random.default_rng(0)
    right = rng.random((1500, 6)) < rng.beta(1, 1, (1500, 1))
    values = np.where(right, 7, rng.integers(10, 10**6, right.shape))
    outputs = [[f"Try {rng.random()}, so {value}" for value in row] for row in values]
    scores, select = np.zeros(right.shape), confgen.Prefix(confgen.Auto(answers=True))
    by_text, by_number, by_column = (
        confgen.calibrate(confgen.Samples(scores, right, **given), 0.82, select=select)
        for given in (
            {"outputs": outputs},
            {"outputs": outputs, "answer": "number"},
            {"answers": values},
        )
    )
    by_number.save(tmp_path / "p.json")
    policy, new = confgen.load(tmp_path / "p.json"), confgen.Samples(scores, outputs=outputs)
    used = policy.apply(new, keys=range(1500)).used
    assert used.mean() < 0.9 * by_text.apply(new).used.mean()
    for k in range(30):
        assert policy.run(((one, 0) for one in outputs[k]), key=k).used == used[k]
        given = (("", {"score": 0, "answer": one}) for one in values[k])
        assert by_column.run(given, key=k).used == used[k]
    with pytest.raises(confgen.Error, match="takes their 'answer'"):
        by_column.apply(new)


def test_a_policy_applies_its_own_kind_and_runs_no_other(fake, tmp_path):
    table = {
        "id": np.arange(60) // 3,
        "output": ["4", "So 4", "5"] * 20,
        "admissible": [0, 1, 1] * 20,
    }
    policy = confgen.calibrate(confgen.read(table, score="agreement", answer="number"), 0.5)
    assert set(policy.apply(confgen.read(table, score="agreement")).used) == {2}
    confgen.collect(
        fake_task(fake, answer="number", scorer="agreement"), numbers(20), tmp_path / "a.db"
    )
    policy = confgen.calibrate(confgen.read(tmp_path / "a.db"), 0.5)
    with closing(confgen.Runner(policy)) as runner:
        assert {item.columns["answer"] for item in runner.run("Say 3").items} <= {"3", None}
    with pytest.raises(confgen.Error, match=r"another answer\.kind"):
        confgen.Runner(policy, fake_task(fake, scorer="agreement"))


@pytest.mark.parametrize(
    ("sections", "reply", "advice"),
    [
        ({"answer": "choice", "judge": None}, "Paris, surely.", r"Change \[answer\]"),
        ({"judge": "numeric"}, "Seven.", "kind 'number'"),
        ({}, "<think>Let me see", "token limit"),
    ],
)
def test_collect_stops_early_when_few_replies_have_an_answer(tmp_path, sections, reply, advice):
    calls = []

    def collect(**options):
        settings = {"budget": 4, "scorer": "agreement", "judge": "match"} | sections
        task = confgen.Task(lambda _: calls.append(1) or reply, **settings)
        return confgen.collect(task, numbers(200), tmp_path / "run.db", **options)

    for _ in range(2):
        with pytest.raises(confgen.CallFailed, match=advice) as caught:
            collect()
        assert reply in str(caught.value)
        assert len(calls) == 20
    assert collect(min_readable=0).calls == 780


@pytest.mark.parametrize("reference", ["", [], float("nan"), "nan", "[]"])
@pytest.mark.parametrize("judge", ["match", "numeric", "model"])
def test_an_empty_reference_costs_nothing(fake, tmp_path, reference, judge):
    questions = [*numbers(2), {"input": "Say 9", "reference": reference}]
    with pytest.raises(confgen.Error, match=r"Input 3.*empty or NaN"):
        confgen.collect(fake_task(fake, judge=judge), questions, tmp_path / "run.db")
    assert not fake.requests
    if judge != "model":
        with pytest.raises(confgen.Error, match=r"record 3.*empty or NaN"):
            confgen.read(
                [{**q, "id": 1 + k, "output": "0"} for k, q in enumerate(questions)],
                score="agreement",
                label=judge,
            )


def test_references_survive_their_file(tmp_path):
    pandas = pytest.importorskip("pandas")
    given = [46, 2.5, [7, "seven"], 10**20 + 1]
    lines = (json.dumps({"input": f"q{k}", "reference": one}) for k, one in enumerate(given))
    (tmp_path / "q.jsonl").write_text("\n".join(lines))
    seen = []
    task = confgen.Task(
        str, budget=1, scorer="agreement", judge=lambda q, _: seen.append(q["reference"])
    )
    confgen.collect(task, tmp_path / "q.jsonl", tmp_path / "run.db")
    assert seen == ["46", "2.5", '["7", "seven"]', "100000000000000000001"]
    names = ["Paris", "City of Light"]
    frame = {"id": [1, 2], "score": 0, "output": names, "reference": [names, np.array(names)]}
    pandas.DataFrame(frame).to_csv(tmp_path / "t.csv")
    assert confgen.read(tmp_path / "t.csv", label="contains").labels.tolist() == [1, 1]


def test_a_model_judge_sees_no_reasoning_and_has_room_for_its_own(fake, tmp_path):
    judge = {"name": "model", "model": {"name": "fake", "base_url": fake.url}}
    replies = iter(["<think>0?</think>1", "<think>It is 0"])
    task = confgen.Task(lambda _: next(replies), budget=2, scorer="agreement", judge=judge)
    confgen.collect(task, numbers(1), tmp_path / "run.db")
    (request,) = fake.requests
    assert "Proposed answer: 1\n" in request["messages"][0]["content"]
    assert "max_tokens" not in request
    assert confgen.read(tmp_path / "run.db").labels.tolist() == [0, 0]


def test_a_pathological_expression_does_not_hang_a_run(tmp_path, needs, monkeypatch):
    needs("math_verify")
    monkeypatch.setattr(maths, "SECONDS", 1.0)
    monkeypatch.setattr(maths, "_WORKER", maths._Worker())
    replies = iter([r"\boxed{9^{9^{9^{9}}}}", r"\boxed{\sqrt{16}}"])
    task = confgen.Task(
        lambda _: next(replies), budget=2, answer="math", scorer="agreement", judge="match"
    )
    asyncio.run(confgen.acollect(task, [{"input": "?", "reference": "4"}], tmp_path / "run.db"))
    assert confgen.read(tmp_path / "run.db").labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("numeric", "Choose one of: text, choice, number"),
        ("pattern:(", "not a regular expression"),
        ({"kind": "pattern"}, "needs its `pattern`"),
        ({"kind": "number", "fields": ["a"]}, "kind 'json'"),
        ({"kinds": "number"}, "setting.* 'kinds'.*Did you mean 'kind'"),
    ],
)
def test_a_bad_kind_is_named(answer, message):
    with pytest.raises(confgen.Error, match=message):
        confgen.Task(str, answer=answer)


@pytest.mark.slow
def test_judges_on_public_labels(public, needs):
    needs("math_verify")
    solutions = pl.read_parquet(public("judged_math")).drop("answer")
    judged = confgen.read(solutions, score="step", label="match", answer="math")
    truth = judged.columns.numbers("admissible")
    assert (judged.labels > truth).sum() <= 4
    assert (judged.labels < truth).sum() <= 46
    trivia = confgen.read(public("triviaqa_five_systems"), score="agreement", label="contains")
    truth = trivia.columns.numbers("admissible")
    assert (trivia.labels > truth).sum() <= 21
    assert (trivia.labels < truth).sum() <= 833


@pytest.mark.parametrize("options", [{"score": "agreement"}, {"label": "match"}])
def test_a_table_with_no_readable_answer_says_so(options):
    rows = [{"id": k, "score": 0, "output": "Paris", "reference": "1"} for k in range(30)]
    with pytest.raises(confgen.Error, match=r"None of the 30 items .* 'number'.*'Paris'"):
        confgen.read(rows, answer="number", **options)


def test_functions_are_found_in_a_judges_model_and_asked_for_by_apply(tmp_path, cli):
    (tmp_path / "own.py").write_text("def last(text): return text[-1]\ndef no(_): return 'Hm'")
    (tmp_path / "qa.toml").write_text(
        'model.function = "own:no"\nscorer.name = "agreement"\n'
        'judge = {name = "model", model.function = "own:no"}'
    )
    (tmp_path / "t.csv").write_text("id,input,output,reference\n" + "1,Q,a,a\n2,R,b,b\n")
    assert "no verdict on 2 items" in cli("collect", "qa.toml", "t.csv", "-o", "run.db").stdout
    options = ["--score", "agreement", "--label", "match", "--answer", "function:own:last"]
    cli("calibrate", "t.csv", "--gamma", 0.5, *options, "-o", "p.json")
    assert "--answer function:" in cli("apply", "p.json", "t.csv", status=2).stderr
