"""Other tools' logs, as rows of items. A sample that errored is refused, never dropped."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from confgen.answers import judges
from confgen.answers.replies import LOWEST_LOGPROB
from confgen.answers.structured import output_of
from confgen.completions import BrokenOff, Reply, answer_start, is_refusal, replies_of, usable
from confgen.errors import Error, needing
from confgen.tables.frames import fold

Row = dict[str, Any]
Record = Mapping[str, Any]
_INSPECT_MARKS = {
    "C": 1.0,
    "I": 0.0,
    "P": 0.5,
    "N": 0.0,
    "yes": 1.0,
    "no": 0.0,
    "true": 1.0,
    "false": 0.0,
}
_NOT_METADATA = ("score", "answer", "logprob", "mean_logprob", "agreement", *judges.NAMES)
"""Columns that would be taken for an item's score, answer or label."""
_NUMBERED = re.compile(r"(.+?)[-_#:/](?:sample[-_]?)?(\d{1,6})")


def errored(where: str, what: str, error: object) -> Error:
    return Error(
        f"{where}: {what} ended in an error ({str(error)[:200]!r}). That is not a wrong answer, "
        "and leaving it out would bias the result. Run it again, and then read the log."
    )


def harness(record: Record) -> Iterator[Row]:
    """lm-evaluation-harness: the repeats of a document's one request."""
    (repeats, *others), doc = record["resps"], record.get("doc") or {}
    if others or not all(isinstance(text, str) for text in repeats):
        raise Error(
            "these are log-likelihoods of given choices. Only generate_until tasks have samples."
        )
    question = next(
        (doc[key] for key in ("question", "problem", "prompt", "input") if key in doc), None
    )
    for text in repeats:
        yield {
            "id": record["doc_id"],
            "input": question,
            "output": text.strip(),
            "reference": record.get("target"),
        }


def humaneval(record: Record) -> Iterator[Row]:
    """HumanEval results, where a time-out or an exception of the program is a failed test."""
    usual = {"id": "task_id", "output": "completion", "admissible": "passed"}
    others = {"input_answer" if name == "answer" else name: record[name] for name in record}
    yield {ours: record[theirs] for ours, theirs in usual.items() if theirs in record} | others


def batch(record: Record) -> Iterator[Row]:
    """OpenAI Batch output, for chat completions."""
    response = record.get("response") or {}
    body = response.get("body") or {}
    try:
        if record.get("error") or response.get("status_code", 200) != 200:
            raise BrokenOff(record.get("error") or body.get("error") or body)
        choices = sorted(body.get("choices") or (), key=lambda choice: choice.get("index", 0))
        replies = replies_of({**body, "choices": choices})
    except BrokenOff as broken:
        if not is_refusal(broken.error, response.get("status_code")):
            raise errored("the batch", f"request {record['custom_id']!r}", broken) from None
        replies = [Reply("")]
    for reply in replies:
        likelihood = {"logprob": reply.logprob, "mean_logprob": reply.mean_logprob}
        known = reply.logprob is not None
        yield {"id": record["custom_id"], "output": reply.output, **(likelihood if known else {})}


READERS: dict[frozenset[str], Callable[[Record], Iterator[Row]]] = {
    frozenset({"doc_id", "resps"}): harness,
    frozenset({"task_id", "completion"}): humaneval,
    frozenset({"custom_id", "response"}): batch,
}


def likelihoods(logprobs: Sequence[float]) -> Row:
    return (
        {"logprob": sum(logprobs), "mean_logprob": sum(logprobs) / len(logprobs)}
        if logprobs
        else {}
    )


def reader_of(record: Any) -> Callable[[Record], Iterator[Row]] | None:
    names = set(record) if isinstance(record, Mapping) else set()
    return next((one for keys, one in READERS.items() if keys <= names), None)


def from_records(
    records: Sequence[Any], lines: Sequence[int], source: str, known: Collection[str]
) -> list[tuple[int, Row]] | None:
    """Each item with its line, if the records are a log that is known here."""
    if not records or (reader := reader_of(records[0])) is None:
        return None
    rows: list[tuple[int, Row]] = []
    documents: dict[str, Any] = {}
    for line, record in zip(lines, records, strict=True):
        try:
            if reader is not harness or _is_new(record, documents):
                rows += [(line, row) for row in reader(record)]
        except Error as error:
            raise Error(f"{source}, line {line}: {error}") from None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise Error(
                f"{source}, line {line}: this is not a whole {reader.__name__} record ({error!r})."
            ) from None
    return _unlikely_if_empty(
        _regrouped(rows, set(known), source) if reader is batch and rows else rows
    )


def _is_new(record: Record, documents: dict[str, Any]) -> bool:
    """The harness writes each document once for every filter, with the same samples."""
    content = [record.get(name) for name in ("doc", "target", "resps")]
    first = documents.setdefault(str(record["doc_id"]), content)
    if first != content:
        raise Error(
            f"doc_id {record['doc_id']!r} came before with another document or other samples, as "
            "when the logs of two tasks or runs are joined. Give each its own doc_id."
        )
    return first is content


def _unlikely_if_empty(rows: list[tuple[int, Row]]) -> list[tuple[int, Row]]:
    """A refusal has no log-probabilities, and gets the lowest score, as it does in `collect`."""
    if any("logprob" in row for _, row in rows):
        for _, row in rows:
            if not row["output"] and "logprob" not in row:
                row |= likelihoods([LOWEST_LOGPROB])
    return rows


def _regrouped(rows: list[tuple[int, Row]], known: set[str], source: str) -> list[tuple[int, Row]]:
    """Requests "q7-0" and "q7-1" as the samples of a known example "q7"; none may be absent."""

    def place(row: Row) -> tuple[str, int]:
        numbered = _NUMBERED.fullmatch(name := str(row["id"]))
        return (
            (numbered[1], int(numbered[2]))
            if numbered and name not in known and numbered[1] in known
            else (name, 0)
        )

    rows = [
        (line, row | {"id": place(row)[0]})
        for line, row in sorted(rows, key=lambda one: place(one[1]))
    ]
    counts = Counter(row["id"] for _, row in rows)
    most = max(counts.values())
    if short := [name for name in sorted(known | set(counts)) if counts[name] < most]:
        raise Error(
            f"{source} has {counts[short[0]]} of {most} samples for {short[0]!r}. A batch's failed "
            "requests are in its error file: run them again, and add their lines."
        )
    return rows


def inspect(path: Path) -> list[tuple[int, Row]]:
    """An Inspect AI log: the epochs are the items, and the first scorer gives the label."""
    with needing("inspect"):
        from inspect_ai.log import read_eval_log
    try:
        log = read_eval_log(path, resolve_attachments=True)
    except Exception as error:
        raise Error(f"Cannot read {path} as an Inspect log: {str(error)[:200]}") from None
    rows: list[tuple[int, Row]] = []
    for number, sample in enumerate(log.samples or (), 1):
        # Inspect lets some faults pass as a sample with no output, and scores that as wrong.
        silent = not (sample.output.choices or sample.output.completion or sample.limit)
        if (
            fault := (sample.error and (sample.error.message or "unknown"))
            or sample.output.error
            or (silent and "no output")
        ):
            raise errored(str(path), f"epoch {sample.epoch} of sample {sample.id!r}", fault)
        if getattr(sample, "invalidation", None):
            raise Error(
                f"{path}: epoch {sample.epoch} of sample {sample.id!r} was invalidated, so it must "
                "not calibrate, and leaving it out would bias the result. Run it again with "
                "`inspect eval-retry`, and then read the log."
            )
        scores = {
            f"{name}.{part}" if part else name: _INSPECT_MARKS.get(value, value)
            if isinstance(value, str)
            else value
            for name, score in (sample.scores or {}).items()
            for part, value in (
                score.value.items() if isinstance(score.value, Mapping) else [("", score.value)]
            )
        }
        logprobs = sample.output.choices[0].logprobs if sample.output.choices else None
        made = sample.output.message.tool_calls if sample.output.choices else None
        calls = [{"name": call.function, "arguments": call.arguments} for call in made or ()]
        own = {
            "id": sample.id,
            "step": sample.epoch,
            "input": sample.input if isinstance(sample.input, str) else sample.input[-1].text,
            "output": output_of({"content": sample.output.completion, "tool_calls": calls}),
            "reference": sample.target or None,
        }
        tokens = logprobs.content if logprobs else []
        start = answer_start([token.token for token in tokens])
        own |= likelihoods([usable(token.logprob) for token in tokens[start:]])
        metadata = {
            f"metadata_{name}" if fold(name) in _NOT_METADATA else name: value
            for name, value in (sample.metadata or {}).items()
        }
        scores = {
            f"scorer_{k}" if fold(k) in _NOT_METADATA[:2] else k: v for k, v in scores.items()
        }
        rows.append((number, metadata | scores | own | {"scores": list(scores)}))
    if log.status != "success":
        raise Error(
            f"{path} is the log of an evaluation that did not finish ({log.status}). Retry it."
        )
    # One scorer labels all the samples, so that one which it failed on has a missing label.
    judge = next((row["scores"][0] for _, row in rows if row["scores"]), None)
    for _, row in rows:
        del row["scores"]
        row["admissible"] = row.get(judge) if judge else None
    return _unlikely_if_empty(rows)
