"""The cap on what a day's requests may cost beyond one call each."""

import time
from dataclasses import dataclass

from confgen.formats.live_store import WHOLE
from confgen.models.prices import prompt_length
from confgen.models.settings import Messages
from confgen.online.ledger import Ledger
from confgen.task.comparing import QUESTION_TOKENS
from confgen.task.task import Task

_UNKNOWN_REPLY = 1000
"""Tokens to allow for, until a stage has answered."""


def today(currency: str) -> str:
    """Name the day, in UTC, under which money of that currency is counted."""
    return f"{time.strftime('%Y-%m-%d', time.gmtime())} {currency}"


@dataclass
class Cap:
    amount: float
    currency: str
    held: float = 0
    """What the requests in flight would add, if each ran in full."""
    refused: int = 0
    """How many requests in a row have found no room."""
    refused_on: str = ""

    @property
    def reached_on(self) -> str:
        """The day, if it has no room left. One large request does not show that."""
        return self.refused_on if self.refused > 1 else ""

    def room_for(self, ledger: Ledger, task: Task, messages: Messages) -> float | None:
        """Estimate what a request may add. None if there is no room, or its price is unknown."""
        if not task.is_priced:
            return None
        day = today(self.currency)
        calls = (len(own.steps) + own.samples_again - (own is task.stage) for own in task.stages)
        most = sum(
            count * own.estimate(messages, unknown=_UNKNOWN_REPLY)
            for count, own in zip(calls, task.stages, strict=True)
        )
        if task.is_judged_in_pairs and task.judge:
            # Now and then a second full run is judged too: four questions, each with two replies.
            most += task.stage.estimate(messages, unknown=_UNKNOWN_REPLY)
            if (judge := task.judge.stage) and judge.rates:
                replies = 2 * max(own.usual_tokens(_UNKNOWN_REPLY) for own in task.stages)
                prompt = prompt_length(messages) + replies + QUESTION_TOKENS
                most += 4 * judge.rates.of(prompt, judge.usual_tokens(_UNKNOWN_REPLY))
        unsent = sum(changes.extra.get(day, 0) for changes in ledger.pending)
        # What the other replicas have not reported yet is taken to be like our own.
        unreported = (max(unsent, 0) + self.held + most) * ledger.replicas
        spent = ledger.stored[WHOLE].get("extra", {}).get(day, 0) + min(unsent, 0)
        if spent + unreported > self.amount:
            self.refused, self.refused_on = self.refused + 1, day
            return None
        self.refused = 0
        return most
