"""A chatbot that asks until the request is clear, and only then answers."""

import secrets
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from confgen import loop
from confgen.core.data import TaskRecord
from confgen.core.policy import Policy
from confgen.core.rules import Selection
from confgen.errors import Error
from confgen.formats.store import Item
from confgen.functions import digest
from confgen.models.calls import Calls
from confgen.models.encoder import USUAL_ENCODER
from confgen.models.settings import Messages
from confgen.run.execute import execute
from confgen.run.runner import Runner
from confgen.task import scorers
from confgen.task.base import BaseTask, Fields, Wanted, in_production
from confgen.task.settings import GivenSection, JudgeSettings, ScorerSettings, rule_of
from confgen.task.task import Task
from confgen.task.templates import column, fill, listed
from confgen.tasks.intents import ByIntent, Ranking, rank, read_intents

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
_ASK_WHICH = (
    "{conversation}\n\nThe user may mean any of these:\n{likeliest}\n\n"
    "Ask the user one short question to find out which."
)
_LIKELIEST = 3
_ANSWER_FOR = "{said}\n\nThis is what I mean, so base your answer on it:\n{intent}"
_IS_MEANT = (
    "What the user wants: {reference}\nWhat the chatbot chose: {output}\n"
    "Is that what the user wants? Reply with Yes or No."
)


class Clarifier(Task):
    """Ask questions until the request is clear. Item t is the conversation after t of them.

    To collect, each input needs its `exchanges`, as [question, reply] pairs, or else the model asks
    and `user(example, messages)` replies. `budget` counts the request and the exchanges.

    The scorer "intents" chooses from a list, scores a turn by how far its choice leads, and has the
    model answer for that choice. Unless a `judge` is given, the choice must be the `reference`.
    The scorer "clarity" asks the model, and is the only one that is added up over the turns.

    Args:
        intents: what users may mean, as texts or as {name: text}. For a list that differs from
            input to input, say `scorer="intents"` and give each input its own `intents`.
        encoder: the sentence encoder that compares them: a Hugging Face model or a folder.
    """

    kind = "clarify"
    defaults: ClassVar[Mapping[str, Any]] = {
        "budget": 4,
        "scorer": "clarity",
        "rule": {"select": "first", "exhausted": "keep"},
    }
    scorer_names = (*_QUESTIONS, "intents")
    judge_prompt = (
        "{input}\n\nWhat the user really wants: {reference}\n"
        "Could that be told from the conversation alone? Reply with Yes or No."
    )

    def __init__(
        self,
        model: GivenSection | None = None,
        *,
        user: Callable[[Fields, Messages], Any] | None = None,
        intents: Sequence[str] | Mapping[str, str] | None = None,
        encoder: str | None = None,
        **sections: Any,
    ) -> None:
        own = {"intents": intents, "encoder": encoder}
        own = {name: value for name, value in own.items() if value is not None}
        if own and sections.get("scorer") is None:
            sections["scorer"] = "intents"
        super().__init__(model, **sections)
        self._given |= own
        self.user, self.intent_encoder = user, str(encoder or USUAL_ENCODER)
        self.intents = {} if intents is None else read_intents(intents)
        self.chooses = self.scoring.name == "intents" and not self.scoring.code
        if own and not self.chooses:
            raise Error(f"Only the scorer 'intents' takes `{next(iter(own))}`. Leave one out.")
        if self.chooses and "judge" not in self._given:
            self.judge = ByIntent(JudgeSettings(name="intent"))
        elif self.chooses and self.judge:
            self.judge = replace(self.judge, default_prompt=_IS_MEANT)
        if self.scoring.name == "clarity" and not self.scoring.code:
            # A sum of chances grows with each turn, so a score that says nothing counts the turns.
            self.rule = rule_of(sections.get("rule"), **self.defaults["rule"], accumulate="sum")

    def as_recorded(self, record: TaskRecord) -> Self:
        made = (record.generator or {}) if self.chooses else {}
        recorded = {name: made[name] for name in ("intents", "encoder") if made.get(name)}
        if record.scorer == ScorerSettings(name="self-assessment").described():
            recorded["scorer"] = record.scorer
        if recorded.keys() <= self._given.keys():
            return self
        return type(self)(user=self.user, **recorded | self._given)

    def generator(self) -> dict[str, Any]:
        """Describe the model, and the list and encoder, which decide what it is told to ask."""
        own = {"intents": self.intents, "encoder": self.intent_encoder} if self.chooses else {}
        return super().generator() | own

    def calls_left(self, fields: Fields, stored: Mapping[str, Any]) -> tuple[int, int]:
        return 0, self.budget - 1 + (0 if self.chooses else self.budget)

    def depends_on(self, fields: Fields) -> Any:
        exchanges = listed(fields, "exchanges", required=self.user is None)
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in exchanges):
            raise Error("`exchanges` must be a list of [question, reply] pairs.")
        listing = [self._intents_for(fields)] if self.chooses else []
        return self.prompt(fields), exchanges, *listing

    async def items(
        self, fields: Fields, calls: Calls, wanted: Wanted | None
    ) -> AsyncIterator[Item]:
        if wanted:
            if (state := fields.get(_SO_FAR)) is None:
                raise Error("A conversation goes turn by turn. Use `confgen chat`, or Chat.")
            for score in state["scores"]:
                yield Item(None, score)
            yield await self._item(state["fields"], state["turns"], calls)
            return
        turns, recorded = self.opening(fields), listed(fields, "exchanges", required=False)
        for step in range(self.budget):
            if step and (recorded or self.user is None):
                if step > len(recorded):
                    return
                turns += _exchange(*recorded[step - 1])
            elif step:
                turns += await self._simulated(fields, turns, calls)
            yield await self._item(fields, turns, calls)

    def is_complete(self, items: Sequence[Item]) -> bool:
        return len(items) >= self.budget

    async def deliver(
        self, fields: Fields, calls: Calls, items: Sequence[Item], selection: Selection
    ) -> tuple[Any, ...]:
        """Answer if the request is clear by now, or else ask, unless the policy has given up."""
        turns = fields[_SO_FAR]["turns"]
        if not selection.indices:
            return () if selection.abstained else (await self.question(fields, turns, calls),)
        *earlier, last = self.prompt(fields) + turns[1:]
        if (choice := items[-1].output) is not None:
            told = {"said": last["content"], "intent": self._intents_for(fields)[choice]}
            last = {**last, "content": fill(_ANSWER_FOR, told)}
        return ((await self.stage.sample(calls, [*earlier, last], 0)).said,)

    def opening(self, fields: Fields) -> Messages:
        return self.prompt(fields)[-1:]

    async def score(self, fields: Fields, turns: Messages, calls: Calls) -> float:
        if self.scoring.code:
            return await scorers.own_score(self.scoring, calls, in_production(fields), list(turns))
        known = {**in_production(fields), "conversation": transcript(turns)}
        question = fill(self.scoring.prompt or _QUESTIONS[self.scoring.name], known)
        messages = [{"role": "user", "content": question}]
        return await scorers.chance_of_yes(self.stage, calls, messages, self.scoring)

    async def question(self, fields: Fields, turns: Messages, calls: Calls) -> str:
        known = {"conversation": transcript(turns)}
        if self.chooses:
            intents, ranking = self._intents_for(fields), await self._ranking(fields, turns)
            likeliest = ranking.names[:_LIKELIEST]
            known["likeliest"] = "\n".join(f"- {intents[name]}" for name in likeliest)
        messages = [{"role": "user", "content": fill(_ASK_WHICH if self.chooses else _ASK, known)}]
        return (await self.stage.sample(calls, messages, len(turns))).said

    async def _item(self, fields: Fields, turns: Messages, calls: Calls) -> Item:
        columns = {"input": transcript(turns), "position": len(turns) // 2}
        if not self.chooses:
            return Item(None, await self.score(fields, turns, calls), columns)
        ranking = await self._ranking(fields, turns)
        return Item(ranking.names[0], ranking.lead, columns)

    async def _ranking(self, fields: Fields, turns: Messages) -> Ranking:
        said = [str(self.input_of(fields)), *(turn["content"] for turn in turns[1:])]
        ranking: Ranking = await loop.call(
            rank, self._intents_for(fields), said, self.intent_encoder
        )
        return ranking

    def _intents_for(self, fields: Fields) -> dict[str, str]:
        own = column(fields, "intents", required=False)
        if own is None and not self.intents:
            raise Error(
                "The task has no `intents`, so each input needs its own. In a chat, begin with "
                'Chat.reply({"input": …, "intents": …}).'
            )
        if own is not None and self.intents:
            raise Error("Both the task and the input have `intents`. Leave one out.")
        return self.intents or read_intents(own)

    async def _simulated(self, fields: Fields, turns: Messages, calls: Calls) -> Messages:
        user, question = self.user, await self.question(fields, turns, calls)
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
    intent: str | None = None
    """With an answer under the scorer "intents": the name of the one that it is for."""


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
            return Turn("answer", said, None, answer.items[-1].output)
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
