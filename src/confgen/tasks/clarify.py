"""A chatbot that asks until the request is clear, and only then answers."""

import secrets
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from confgen.core.policy import Policy
from confgen.errors import Error
from confgen.formats.store import Item
from confgen.functions import digest
from confgen.live import scorers, threads
from confgen.live.calls import Calls
from confgen.live.process import Fields, Process, Wanted, in_production
from confgen.live.running import Runner
from confgen.live.settings import Messages, ScorerSettings, Setting, rule_of
from confgen.live.task import Task
from confgen.live.templates import fill, listed

_QUESTIONS = {
    "clarity": (
        "Has the user said exactly what they want to know about the topic, and not only named the "
        "topic? Reply with Yes or No.\n\n{conversation}"
    ),
    "self-assessment": (
        "{conversation}\n\nIs it clear exactly what the user wants? Reply with Yes or No."
    ),
}
"""By scorer. A policy records only the name, so another question needs another name."""
_ASK = "{conversation}\n\nAsk the user one short question that would make the request clearer."


class Clarifier(Task):
    """Item t is the conversation after t clarifying exchanges, scored by how clear it is.

    To collect, each input needs its `exchanges`, as [question, reply] pairs, or else the model asks
    and `user(example, messages)` replies. `budget` counts the request and the exchanges.

    The scorer "clarity" is added up over the turns, and any other is taken at its maximum.
    """

    kind = "clarify"
    defaults: ClassVar[Mapping[str, Any]] = {
        "budget": 4,
        "scorer": "clarity",
        "rule": {"select": "first", "exhausted": "keep"},
    }
    scorer_names = _QUESTIONS.keys()
    judge_prompt = (
        "{input}\n\nWhat the user really wants: {reference}\n"
        "Could that be told from the conversation alone? Reply with Yes or No."
    )

    def __init__(
        self,
        model: Setting | None = None,
        *,
        user: Callable[[Fields, Messages], Any] | None = None,
        **sections: Any,
    ) -> None:
        super().__init__(model, **sections)
        self.user = user
        if self.scoring.name == "clarity" and not self.scoring.code:
            # A sum of chances grows with each turn, so a score that says nothing counts the turns.
            self.rule = rule_of(sections.get("rule"), **self.defaults["rule"], accumulate="sum")

    def as_recorded(self, recorded: Mapping[str, Any]) -> Self:
        earlier = ScorerSettings(name="self-assessment").described()
        if "scorer" in self._given or recorded.get("scorer") != earlier:
            return self
        return type(self)(user=self.user, **self._given | {"scorer": earlier})

    def calls_left(self, fields: Fields, stored: Mapping[str, Any]) -> tuple[int, int]:
        return 0, 2 * self.budget - 1

    def depends_on(self, fields: Fields) -> Any:
        exchanges = listed(fields, "exchanges", required=self.user is None)
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in exchanges):
            raise Error("`exchanges` must be a list of [question, reply] pairs.")
        return self.prompt(fields), exchanges

    async def items(
        self, fields: Fields, calls: Calls, wanted: Wanted | None
    ) -> AsyncIterator[Item]:
        if wanted:
            raise Error("A conversation goes turn by turn. Use `confgen chat`, or Chat in Python.")
        turns, recorded = self.opening(fields), listed(fields, "exchanges", required=False)
        for step in range(self.budget):
            if step and (recorded or self.user is None):
                if step > len(recorded):
                    return
                turns += _exchange(*recorded[step - 1])
            elif step:
                turns += await self._simulated(fields, turns, calls)
            score = await self.score(fields, turns, calls)
            yield Item(None, score, {"input": transcript(turns), "position": step})

    def opening(self, fields: Fields) -> Messages:
        return self.prompt(fields)[-1:]

    async def score(self, fields: Fields, turns: Messages, calls: Calls) -> float:
        if self.scoring.code:
            return await scorers.own_score(self.scoring, calls, in_production(fields), list(turns))
        known = {**in_production(fields), "conversation": transcript(turns)}
        question = fill(self.scoring.prompt or _QUESTIONS[self.scoring.name], known)
        messages = [{"role": "user", "content": question}]
        return await scorers.chance_of_yes(self.stage, calls, messages, self.scoring)

    async def question(self, turns: Messages, calls: Calls) -> str:
        messages = [{"role": "user", "content": fill(_ASK, {"conversation": transcript(turns)})}]
        return (await self.stage.sample(calls, messages, [len(turns)]))[0].said

    async def respond(self, fields: Fields, turns: Messages, calls: Calls) -> str:
        return (await self.stage.sample(calls, self.prompt(fields) + turns[1:], [0]))[0].said

    async def _simulated(self, fields: Fields, turns: Messages, calls: Calls) -> Messages:
        user, question = self.user, await self.question(turns, calls)
        assert user is not None
        asked = [*turns, {"role": "assistant", "content": question}]
        key = f"user {digest(asked)}"
        reply = await calls.once(key, lambda: threads.call(user, dict(fields), asked), paid=False)
        return _exchange(question, reply)


@dataclass(frozen=True)
class Turn:
    kind: str
    """One of "question", "answer" and "abstain"."""
    text: str
    state: dict[str, Any] | None
    """After a question: plain JSON, to be kept on the server and passed in with the reply."""


class Chat:
    """Runs a calibrated `Clarifier` one turn at a time. It keeps no state of its own."""

    def __init__(self, policy: Policy, task: Process | None) -> None:
        if not isinstance(task, Clarifier):
            raise Error("A chat needs a policy that was calibrated on a task of kind 'clarify'.")
        if not policy.selector.keeps_last:
            raise Error(
                "A past turn cannot be returned to. Calibrate `first` with keep or abstain."
            )
        self.task = task.as_recorded(policy.process)
        self.runner = Runner(policy, self.task)

    async def areply(self, text: str | Fields, state: Mapping[str, Any] | None = None) -> Turn:
        """The bot's next turn. Without `state`, `text` is a new request."""
        task = self.task
        if state is None:
            fields = self.runner.fields_of(text)
            state = {"fields": fields, "scores": [], "key": secrets.token_hex(8)}
            turns = task.opening(fields)
        else:
            turns = [*state["turns"], {"role": "user", "content": str(text)}]
        fields, calls = state["fields"], Calls(self.runner.meter, state["key"])
        scores = [*state["scores"], await task.score(fields, turns, calls)]
        policy = self.runner.policy
        decide = policy.step if len(scores) < task.budget else policy.select
        picked = decide(scores, key=state["key"], **self.runner.needs(fields))
        if picked is None:
            question = await task.question(turns, calls)
            asked = [*turns, {"role": "assistant", "content": question}]
            return Turn("question", question, {**state, "turns": asked, "scores": scores})
        if picked.abstained:
            return Turn("abstain", "", None)
        return Turn("answer", await task.respond(fields, turns, calls), None)

    reply = threads.waiting(areply)


def transcript(turns: Sequence[Mapping[str, str]]) -> str:
    return "\n".join(f"{turn['role'].title()}: {turn['content']}" for turn in turns)


def _exchange(question: Any, reply: Any) -> Messages:
    return [
        {"role": "assistant", "content": str(question)},
        {"role": "user", "content": str(reply)},
    ]
