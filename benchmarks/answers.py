"""Reading answers: against public labels and sources' own extractions, and how fast."""

import json
from functools import partial

import numpy as np
import polars as pl
from judges import labels
from math_verify import parse, verify
from tables import markdown, public_table, seconds

from confgen import AnswerKind
from confgen.answers import text


def plain_math_verify(row):
    def parsed(one):
        return parse(one if "$" in one or "boxed" in one else f"${one}$")

    return verify(parsed(row["reference"]), parsed(row["output"]))


def judged_math():
    rows = public_table("judged_math").to_dicts()
    right = np.array([row["admissible"] for row in rows]) == 1
    lines = [
        [
            "judge",
            f"accepts of {(~right).sum()} wrong",
            f"rejects of {right.sum()} right",
            "reference refused",
        ]
    ]
    for name, found in {
        "`match`, kind `math`": labels(rows, "match", "math"),
        "Math-Verify alone": [*map(plain_math_verify, rows)],
        "`numeric`": labels(rows, "numeric"),
    }.items():
        said = np.array(found, float)
        lines.append(
            [name, (said[~right] == 1).sum(), (said[right] == 0).sum(), np.isnan(said).sum()]
        )
    return markdown(lines)


def extraction():
    lines = [
        [
            "outputs",
            "kind",
            "answers",
            "has an answer",
            "the source's, to the letter",
            "or the same",
        ]
    ]
    cases = [("bestof_math", "math"), ("bestof_math", "number"), ("vote_dates_codex", "number")]
    for name, given in [*cases, ("vote_letters_gpt35", r"pattern:answer is \W*([a-z]+)")]:
        kind, table = AnswerKind.of(given), public_table(name).drop_nulls("answer")
        found = [
            (ours is not None, ours == theirs, ours == theirs or kind.same(output, theirs))
            for output, theirs in table["output", "answer"].iter_rows()
            for ours in [kind.read(output)]
        ]
        shares = (f"{share:.1%}" for share in np.mean(found, axis=0))
        lines.append([f"`{name}`", f"`{kind.kind}`", f"{len(table):,}", *shares])
    programs = public_table("vote_dates_codex").drop_nulls("answer")
    keys = [AnswerKind("code").answer(output).key for output in programs["output"]]
    alike = programs.with_columns(key=pl.Series(keys)).filter(
        pl.int_range(pl.len()).over("id", "key") > 0
    )
    first = programs.with_columns(key=pl.Series(keys)).unique(["id", "key"], keep="first")
    pairs = alike.join(first, on=["id", "key"])
    return (
        f"{markdown(lines)}\n\nThe outputs of `vote_dates_codex` are programs, and the source's "
        "answer is the date that each one\ncomputes, which no reading can give. As `code`, "
        f"{len(pairs):,} of them repeat an earlier program of their\nexample, and "
        f"{(pairs['answer'] == pairs['answer_right']).mean():.1%} of those have its date."
    )


def afresh(kind, texts):
    text._tokens.cache_clear()
    return [*map(kind.answer, texts)]


def speed():
    def outputs(name):
        return public_table(name)["output"].drop_nulls().to_list()[:5000]

    objects = [json.dumps({"city": f"c{k}", "n": k, "tags": ["a", "b"]}) for k in range(5000)]
    sources = {
        "TriviaQA answers": outputs("triviaqa_five_systems"),
        "simulated JSON": objects,
        "short reasoning": outputs("vote_letters_gpt35"),
        "programs": outputs("vote_dates_codex"),
        "MATH solutions": outputs("bestof_math"),
    }
    kinds = [*map(AnswerKind.of, ("text", "choice", "number", "json", "code", r"pattern:is (\w+)"))]
    lines = [["thousand answers a second", "characters", *(f"`{kind.kind}`" for kind in kinds)]]
    for name, texts in sources.items():
        times = (seconds(partial(afresh, kind, texts), 5) for kind in kinds)
        rates = (f"{len(texts) / time / 1000:.0f}" for time in times)
        lines.append([name, round(np.mean([*map(len, texts)])), *rates])
    return markdown(lines)


def sections(docs):
    return {"answer-speed": speed(), "judged-math": judged_math(), "extraction": extraction()}
