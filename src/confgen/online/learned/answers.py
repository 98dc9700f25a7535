"""A student's guess, in the form of any other stage's answer."""

import json
import secrets
from dataclasses import replace

from confgen.answers.kinds import Tally
from confgen.core.rules import Selection
from confgen.formats.store import Item
from confgen.models.calls import Calls
from confgen.online.learned.student import Guess
from confgen.run.answer import Answer
from confgen.run.execute import Answered
from confgen.task.settings import STUDENT
from confgen.task.task import Task


def students_answer(task: Task, guess: Guess, calls: Calls, promise: str) -> Answered:
    assert guess.reply is not None
    made = [
        {
            "id": f"call_{secrets.token_hex(12)}",
            "type": "function",
            "function": {**call, "arguments": _as_text(call["arguments"])},
        }
        for call in guess.reply.tool_calls
    ]
    reply = replace(guess.reply, tool_calls=made, model=STUDENT)
    compared = Tally().name(task.answer.answer(reply.output))
    columns = {"stage": STUDENT, "answer": compared, "ended": reply.ended}
    item = Item(reply.output, 1 - guess.risk, columns | ({"cost": 0} if task.is_priced else {}))
    picked, cost = Selection((0,), 1, False, (item.output,)), 0.0 if task.is_priced else None
    answer = Answer(picked, (item,), 0, 0, 0, cost, (reply,), promise, calls.key, in_full=False)
    return Answered(calls, [item], answer)


def _as_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
