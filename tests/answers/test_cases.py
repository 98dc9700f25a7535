"""Model-written cases of faults in reading answers, each run through the public interface."""

import json
import math
from pathlib import Path

import pytest

import confgen
from confgen.tasks.claims import Claims

CASES = [
    json.loads(line)
    for line in Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()
]


def collected(folder, task, questions):
    confgen.collect(task, questions, folder / "run.db")
    return confgen.read(folder / "run.db")


def known(labels):
    return [None if math.isnan(label) else label for label in labels]


def as_file(folder, records):
    (path := folder / "given.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))
    return path


def result(case, folder):
    check, _, name = case["check"].partition(":")
    output, sent = case["output"], []
    question = [{"input": "Q", "reference": case["reference"]}]

    def asked(messages):
        sent.append(messages[-1]["content"])
        return "Yes"

    def task(model=lambda _: output, **sections):
        return confgen.Task(model, **{"budget": 1, "scorer": "agreement"} | sections)

    def follow_up(messages):
        if len(messages) == 1 or isinstance(output, str):
            return "x" if len(messages) == 1 else output
        return confgen.Reply("?", first_tokens={k: math.log(p) for k, p in output.items()})

    match check, name:
        case "judge", "model":
            judge = {"name": "model", "model": lambda _: output}
            return known(collected(folder, task(lambda _: "x", judge=judge), question).labels)[0]
        case "judge", _:
            (live,) = known(collected(folder, task(judge=name), question).labels)
            table = [{"id": 1, "score": 0, "output": output, "reference": case["reference"]}]
            assert not output.strip() or confgen.read(table, label=name).labels[0] == live
            return live
        case "scorer", "agreement":
            replies = iter(output)
            live = collected(folder, task(lambda _: next(replies), budget=len(output)), ["Q"])
            table = confgen.read([{"output": output}], score="agreement")
            assert table.scores.tolist() == live.scores.tolist()
            return live.scores.tolist()
        case "scorer", _:
            return collected(folder, task(follow_up, scorer=name), ["Q"]).scores[0]
        case "claims", _:
            claims = collected(folder, Claims(lambda _: output, budget=2), ["Q"])
            return claims.columns.values("output").tolist()
        case "prompt", _:
            collected(folder, task(asked, prompt=output), [case["input"]])
            return sent[0]
        case "judge-prompt", _:
            prompt = '{output} / {reference} -> {"ok": true}'
            judge = {"name": "model", "model": asked, "prompt": prompt}
            collected(folder, task(judge=judge), question)
            return sent[0]
        case "questions", _:
            return known(
                collected(folder, task(judge="match"), as_file(folder, case["input"])).labels
            )
    samples = confgen.read(as_file(folder, case["input"]))
    return samples.lengths.tolist() if name == "lengths" else known(samples.labels)


@pytest.mark.parametrize("case", CASES, ids=[f"{k}-{one['check']}" for k, one in enumerate(CASES)])
def test_case(case, tmp_path):
    try:
        found = result(case, tmp_path)
    except confgen.Error:
        found = "refused"
    assert found in [case["right"], *case.get("also_right", ())]
