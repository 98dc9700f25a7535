"""A first task file, for a job and a table of inputs."""

import json
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from confgen.answers.references import aliases
from confgen.errors import Error, check_choice
from confgen.files import read_text, write_text
from confgen.models.settings import Price
from confgen.tables import cells
from confgen.tables.frames import Frame, find, fold, require
from confgen.tables.sources import open_frame
from confgen.task.inputs import read_inputs
from confgen.tasks.known_models import LARGE, SMALL, family_of
from confgen.tasks.loading import KINDS

JOBS = ("gateway", "prose", "cascade", "vote", "one-answer", "answer-set", "claims")
RELAYS = ("gateway", "prose")
"""The jobs that pass an application's own requests through."""
_NAMES = {
    "id": ("id", "qid", "question_id", "task_id", "uid", "idx"),
    "input": ("input", "question", "prompt", "query", "problem", "instruction", "text"),
    "reference": (
        *("reference", "answer", "answers", "gold", "gold_answer", "ground_truth"),
        *("correct_answer", "expected", "expected_answer", "expected_output", "target"),
    ),
}
_INSTRUCTIONS = {
    "text": "Reply with the answer alone.",
    "choice": "End your reply with 'The answer is' and the letter of your choice.",
    "number": "End your reply with 'The answer is' and the number.",
    "math": r"End your reply with the answer in \boxed{ }.",
    "json": "Reply with JSON alone.",
    "code": "Reply with one block of code.",
}
_LOOKS = {"choice": r"\(?[A-J]\)?", "number": r"[-$]?\d[\d,]*(\.\d+)?"}


@dataclass(frozen=True)
class Start:
    source: Path | None
    """Only a gateway needs no table."""
    job: str
    models: Sequence[str]
    base_url: str | None
    answer: str | None
    """None leaves it to each request: JSON if it asks for that, and else text."""
    columns: Mapping[str, str]
    others: Sequence[str]
    """The table's further columns, as a prompt names them."""
    rows: int
    has_student: bool = False
    prices: Mapping[str, Price | None] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        source: Path | None,
        job: str,
        models: Sequence[str],
        base_url: str | None,
        answer: str | None,
        columns: Mapping[str, str],
    ) -> Self:
        check_choice("job", job, JOBS)
        check_choice("kind of answer", answer or "text", _INSTRUCTIONS)
        has_stages = job in (*RELAYS, "cascade")
        models = models or ([SMALL, LARGE] if has_stages else [SMALL])
        if has_stages and len(models) < 2:
            raise Error(
                f"The job {job!r} takes --model at least twice, with the largest last. For one "
                "model, choose another job, such as --job vote."
            )
        if job == "prose" and len(models) > 2:
            raise Error("The job 'prose' takes --model twice: the cheap one, and then yours.")
        if len(models) > 1 and not has_stages:
            raise Error(f"The job {job!r} takes --model once.")
        if source is None and (job not in RELAYS or columns):
            needs = "--column" if job in RELAYS else f"The job {job!r}"
            raise Error(f"{needs} needs a table of inputs: confgen init FILE --job {job}")
        if source is None:
            return cls(None, job, models, base_url, answer, {}, [], 0)
        frame = _opened(source, list(columns.values()))
        is_chat = job in RELAYS and not columns and find(frame, "messages")
        found = {} if is_chat else _columns(frame, columns)
        rest = (fold(name) for name in frame.data.columns if name not in found.values())
        others = [f"{{{name}}}" for name in rest if name.isidentifier()]
        kind = answer if job in RELAYS else answer or _kind(frame, found.get("reference"))
        return cls(source, job, models, base_url, kind, found, others, len(frame.data))

    def text(self) -> str:
        pages = Environment(
            loader=PackageLoader("confgen.tasks", ""),
            undefined=StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        pages.filters["toml"] = lambda text: json.dumps(text, ensure_ascii=False).replace(
            "\x7f", ""
        )
        return pages.get_template("task.toml.jinja").render(
            vars(self), instruction=_INSTRUCTIONS[self.answer or "text"], stages=self._stages()
        )

    def write(self, path: Path) -> None:
        """Write the task, after checking that it can read every input."""
        sections = tomllib.loads(text := self.text())
        task = KINDS[sections.pop("kind", "answers")](**sections)
        for _ in read_inputs(self.source, task, judged=True) if self.source else ():
            pass
        write_text(path, text, "task")

    def _stages(self) -> list[dict[str, Any]]:
        """Choose for each model the settings that it is known to accept."""
        stages, tokens = [], 32 if self.answer == "text" and self.job != "claims" else 512
        for place, name in enumerate(self.models, 1):
            family, model = family_of(name), {"name": name, "base_url": self.base_url}
            if not (self.base_url or os.environ.get("OPENAI_BASE_URL") or "/" in name):
                model |= {"base_url": family.base_url, "api_key_env": family.api_key_env}
            votes = place < len(self.models) and not family.logprobs
            sampling = family.sampling(0 if len(self.models) > 1 and not votes else 0.8, tokens)
            if self.job in RELAYS:
                # The application's settings stand, but for what log-probabilities take.
                is_scored = place < len(self.models) and family.logprobs and family.effort
                sampling = {"reasoning_effort": family.effort} if is_scored else {}
            model = {setting: value for setting, value in model.items() if value}
            stages.append({"model": model, "sampling": sampling, "logprobs": family.logprobs})
            stages[-1]["price"] = self.prices.get(name)
        return stages


def _opened(source: Path, given: list[str]) -> Frame:
    if source.suffix.lower() == ".txt":
        return open_frame(
            {"input": [one for one in read_text(source).splitlines() if one.strip()]}, ()
        )
    return open_frame(source, [*given, *(name for names in _NAMES.values() for name in names)])


def _columns(frame: Frame, given: Mapping[str, str]) -> dict[str, str]:
    for role in given:
        check_choice("column to name", role, _NAMES)
    found = {role: require(frame, name) for role, name in given.items()}
    for role, names in _NAMES.items():
        own = (one for name in names if (one := find(frame, name)) and one not in found.values())
        if role not in found and (name := next(own, None)):
            found[role] = name
    if (
        "id" in found
        and "id" not in given
        and cells.texts(frame, found["id"]).is_duplicated().any()
    ):
        del found["id"]
    texts = [
        one.name for one in frame.data if one.dtype == pl.String and one.name not in found.values()
    ]
    texts = [name for name in texts if set(fold(name).split("_")) & set(_NAMES["input"])] or texts
    if "input" not in found and len(texts) != 1:
        raise Error(
            f"Which column of {frame.source} holds the inputs? It has "
            f"{', '.join(map(repr, frame.data.columns))}. Say so with --column input=COL."
        )
    return found if "input" in found else {"input": texts[0]} | found


def _kind(frame: Frame, reference: str | None) -> str:
    """The kind of answer that all the references have."""
    said = [
        one
        for cell in (frame.data[reference].to_list() if reference else ())
        for one in aliases(cell)
    ]
    fitting = (
        kind for kind, form in _LOOKS.items() if all(re.fullmatch(form, one) for one in said)
    )
    return next(fitting, "text") if said else "text"
