"""Summaries, retrieval and finding an error: picking among the parts that an input already has."""

import copy
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from confgen.answers.sentences import sentences
from confgen.core.data import TaskRecord
from confgen.errors import Error, check_choice
from confgen.formats.store import Item
from confgen.models.calls import Calls
from confgen.models.settings import ModelSettings
from confgen.task import scorers
from confgen.task.base import BaseTask, Fields, Wanted, in_production
from confgen.task.judges import Judge
from confgen.task.settings import GivenSection, ScorerSettings, parsed, rule_of
from confgen.task.stage import Stage
from confgen.task.templates import column, fill, listed

_IMPORTANT = "{input}\n\nPassage: {output}\nIs this passage important here? Reply with Yes or No."


class Passages(BaseTask):
    """The items are an input's `passages`, or else the sentences of its `input`.

    Args:
        scorer: "embedding", for closeness to the `input` (the query, or the whole text);
            "self-assessment", for `model`'s probability that the passage is important; or a
            function of (example, passage).
        judge: "given" takes the labels from each input's `labels`, one for each passage.
        rule: `calibrate`'s defaults; `cover` with `recall` unless given.
        budget: the most passages that an input may have.
        ranked: score by rank within the input, so that a calibrated number of the best is kept.
            That is the default with `cover`.
    """

    kind = "passages"
    own_lengths = True

    def __init__(
        self,
        scorer: GivenSection = "embedding",
        judge: GivenSection | None = "given",
        *,
        model: GivenSection | None = None,
        rule: Mapping[str, Any] | None = None,
        budget: int = 2000,
        ranked: bool | None = None,
    ) -> None:
        self.scoring, self.budget = parsed(ScorerSettings, scorer), budget
        self.stages = [] if model is None else [Stage(parsed(ModelSettings, model))]
        if not self.scoring.code:
            check_choice("scorer", self.scoring.name, ["embedding", "self-assessment"])
            if self.scoring.name == "self-assessment" and model is None:
                raise Error("The scorer 'self-assessment' needs a `model`.")
        self.judge = Judge.of(judge, self.stage, _IMPORTANT)
        self.rule = rule_of(rule, select="cover", require="recall")
        self.ranked = self.rule["select"] == "cover" if ranked is None else ranked
        self._is_told = ranked is not None

    @property
    def stage(self) -> Stage | None:
        return next(iter(self.stages), None)

    def as_recorded(self, record: TaskRecord) -> Self:
        other = copy.copy(self)
        other.ranked = self.ranked if self._is_told else "ranked" in (record.scorer or {})
        return other

    def generator(self) -> dict[str, Any]:
        return {}

    def scorer(self) -> dict[str, Any]:
        by = {"by": self.stage and self.stage.settings.identity}
        return self.scoring.described() | by | ({"ranked": True} if self.ranked else {})

    def passages(self, fields: Fields) -> list[str]:
        found = listed(fields, "passages", required=False) or sentences(column(fields, "input"))
        if not 0 < len(found) <= self.budget:
            raise Error(f"An input needs from 1 to {self.budget:,} passages, not {len(found):,}.")
        if (labels := listed(fields, "labels", required=False)) and len(labels) != len(found):
            raise Error(f"There are {len(labels)} labels for {len(found)} passages.")
        return [str(passage) for passage in found]

    def depends_on(self, fields: Fields) -> Any:
        return self.input_of(fields), self.passages(fields)

    def most_items(self, fields: Fields) -> int:
        return len(self.passages(fields))

    def calls_left(self, fields: Fields, stored: Mapping[str, Any]) -> tuple[int, int]:
        return 0, self.most_items(fields) if self.stage else 0

    async def items(
        self, fields: Fields, calls: Calls, wanted: Wanted | None
    ) -> AsyncIterator[Item]:
        passages, example = self.passages(fields), in_production(fields)
        if self.scoring.code:
            scores = [
                await scorers.own_score(self.scoring, calls, example, one) for one in passages
            ]
        elif self.stage and self.scoring.name == "self-assessment":
            template, scores = self.scoring.prompt or _IMPORTANT, []
            for passage in passages:
                asked = [{"role": "user", "content": fill(template, example | {"output": passage})}]
                scores.append(await scorers.chance_of_yes(self.stage, calls, asked, self.scoring))
        else:
            scores = await scorers.by_meaning(self.scoring, str(self.input_of(fields)), passages)
        if self.ranked:
            scores = by_rank(scores)
        for position, (passage, score) in enumerate(zip(passages, scores, strict=True)):
            yield Item(passage, score, {"position": position})


def by_rank(scores: Sequence[float]) -> list[float]:
    """−1 for the highest score, −2 for the next, and so on. Equal scores go in their order."""
    return [-1.0 - int(rank) for rank in np.argsort(np.negative(scores), stable=True).argsort()]
