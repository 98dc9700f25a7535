"""Whether an early answer was a miss, once its full run is known."""

from dataclasses import replace

from confgen.models.failures import BrokenReply
from confgen.run.answer import Answer
from confgen.run.execute import Answered, Outcome


def is_miss(early: Answer, whole: Answered) -> bool:
    """Two replies with no answer are the same only if they are one reply, or a judge says so."""
    steps, full = early.selection.indices, whole.answer
    if steps == full.selection.indices or any(whole.labels.get(step) == 1 for step in steps):
        return False
    return early.compared is None or early.compared != full.compared


def first_is_miss(whole: Outcome) -> bool:
    """Say whether the first item, had it gone out unseen, would have been a miss."""
    if not isinstance(whole, Answered):
        return True
    if whole.fell_back:
        return isinstance(whole.fell_back, BrokenReply)
    first = replace(whole.answer.selection, indices=(0,))
    return is_miss(replace(whole.answer, selection=first), whole)
