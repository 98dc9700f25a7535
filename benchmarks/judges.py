"""The built-in judges against the human labels of EVOUNA's TriviaQA answers."""

import numpy as np
from tables import STORES, markdown, public_table

import confgen
from confgen.answers.references import aliases

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def line(name, verdicts, human):
    verdicts, human = np.array(verdicts, float), np.array(human) == 1
    read = ~np.isnan(verdicts)
    said, truth = verdicts[read] == 1, human[read]
    shares = ((said == truth).mean(), said[~truth].mean(), (~said[truth]).mean(), 1 - read.mean())
    return [name, f"{len(human):,}", *(f"{share:.1%}" for share in shares)]


def labels(rows, judge, answer=None):
    """A reference that the judge refuses counts as no verdict."""
    found = []
    for row in rows:
        item = {"id": 1, "score": 0, "output": row["output"] or "?", "reference": row["reference"]}
        try:
            found.append(confgen.read([item], label=judge, answer=answer).labels[0])
        except confgen.Error:
            found.append(np.nan)
    return found


def by_model(rows):
    """The stored answers stand in for a model, so that the judge runs as it does in `collect`."""
    answers = {str(number): row["output"] for number, row in enumerate(rows)}
    task = confgen.Task(
        {"function": lambda messages: answers[messages[-1]["content"]], "concurrency": 32},
        prompt="{number}",
        budget=1,
        scorer="agreement",
        judge={
            "name": "model",
            "model": {"provider": "transformers", "name": MODEL},
            "sampling": {"temperature": 0, "max_tokens": 16},
        },
    )
    questions = [
        {"number": str(k), "input": row["input"], "reference": row["reference"]}
        for k, row in enumerate(rows)
    ]
    confgen.collect(task, questions, STORES / "judges.db", min_readable=0)
    return confgen.read(STORES / "judges.db").labels


def sections(docs):
    table = public_table("triviaqa_five_systems")
    rows, some = table.to_dicts(), table.sample(400, seed=0, shuffle=True).to_dicts()
    numeric = [row for row in rows if any(alias.isdigit() for alias in aliases(row["reference"]))]
    lines = [
        ["judge", "answers", "agrees", "accepts of the wrong", "rejects of the right", "no verdict"]
    ]
    for name, part in (("match", rows), ("contains", rows), ("f1", rows), ("numeric", numeric)):
        verdicts = labels(part, name)
        lines.append(line(f"`{name}`", verdicts, [row["admissible"] for row in part]))
    lines.append(
        line("`model` (SmolLM2-360M)", by_model(some), [row["admissible"] for row in some])
    )
    return {"judges": markdown(lines)}
