"""A chatbot that asks until the request is clear, and only then answers."""

import secrets
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from confgen import loop
from confgen.core.data import TaskRecord
from confgen.core.policy import Policy
from confgen.core.rules import Selection
from confgen.errors import Error
from confgen.formats.store import Item
from confgen.functions import digest
from confgen.models.calls import Calls
from confgen.models.settings import Messages
from confgen.run.execute import execute
from confgen.run.runner import Runner
from confgen.task import scorers
from confgen.task.base import BaseTask, Fields, Wanted, in_production
from confgen.task.settings import GivenSection, ScorerSettings, rule_of
from confgen.task.task import Task
from confgen.task.templates import fill, listed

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
_SO_FAR = "conversation so far"
"""Where a live input holds the state of its chat. No column's name has spaces."""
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
        model: GivenSection | None = None,
        *,
        user: Callable[[Fields, Messages], Any] | None = None,
        **sections: Any,
    ) -> None:
        super().__init__(model, **sections)
        self.user = user
        if self.scoring.name == "clarity" and not self.scoring.code:
            # A sum of chances grows with each turn, so a score that says nothing counts the turns.
            self.rule = rule_of(sections.get("rule"), **self.defaults["rule"], accumulate="sum")

    def as_recorded(self, record: TaskRecord) -> Self:
        earlier = ScorerSettings(name="self-assessment").described()
        if "scorer" in self._given or record.scorer != earlier:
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
            if (state := fields.get(_SO_FAR)) is None:
                raise Error("A conversation goes turn by turn. Use `confgen chat`, or Chat.")
            latest = await self.score(state["fields"], state["turns"], calls)
            for score in [*state["scores"], latest]:
                yield Item(None, score)
            return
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

    def is_complete(self, items: Sequence[Item]) -> bool:
        return len(items) >= self.budget

    async def deliver(
        self, fields: Fields, calls: Calls, items: Sequence[Item], selection: Selection
    ) -> tuple[Any, ...]:
        """Answer if the request is clear by now, or else ask, unless the policy has given up."""
        turns = fields[_SO_FAR]["turns"]
        if selection.indices:
            return ((await self.stage.sample(calls, self.prompt(fields) + turns[1:], 0)).said,)
        return () if selection.abstained else (await self.question(turns, calls),)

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
        return (await self.stage.sample(calls, messages, len(turns))).said

    async def _simulated(self, fields: Fields, turns: Messages, calls: Calls) -> Messages:
        user, question = self.user, await self.question(turns, calls)
        assert user is not None
        asked = [*turns, {"role": "assistant", "content": question}]
        key = f"user {digest(asked)}"
        reply = await calls.once(key, lambda: loop.call(user, dict(fields), asked), paid=False)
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

    def __init__(self, policy: Policy, task: BaseTask | None) -> None:
        if not isinstance(task, Clarifier):
            raise Error("A chat needs a policy that was calibrated on a task of kind 'clarify'.")
        if not policy.selector.keeps_last:
            raise Error(
                "A past turn cannot be returned to. Calibrate `first` with keep or abstain."
            )
        self.task = task.as_recorded(policy.record)
        self.runner = Runner(policy, self.task)

    @loop.on_loop
    async def areply(self, text: str | Fields, state: Mapping[str, Any] | None = None) -> Turn:
        """Return the bot's next turn. Without `state`, `text` is a new request."""
        task = self.task
        if state is None:
            fields = self.runner.fields_of(text)
            state = {"fields": fields, "scores": [], "key": secrets.token_hex(8)}
            turns = task.opening(fields)
        else:
            turns = [*state["turns"], {"role": "user", "content": str(text)}]
        fields = {**state["fields"], _SO_FAR: {**state, "turns": turns}}
        calls = Calls(self.runner.account, state["key"])
        answer = (await execute(task, fields, self.runner.plan(fields, calls.key), calls)).result()
        if answer.abstained:
            return Turn("abstain", "", None)
        (said,), scores = answer.outputs, [item.score for item in answer.items]
        if answer.selection.indices:
            return Turn("answer", said, None)
        asked = [*turns, {"role": "assistant", "content": said}]
        return Turn("question", said, {**state, "turns": asked, "scores": scores})

    reply = loop.blocking_form(areply)


def transcript(turns: Sequence[Mapping[str, str]]) -> str:
    return "\n".join(f"{turn['role'].title()}: {turn['content']}" for turn in turns)


def _exchange(question: Any, reply: Any) -> Messages:
    return [
        {"role": "assistant", "content": str(question)},
        {"role": "user", "content": str(reply)},
    ]
