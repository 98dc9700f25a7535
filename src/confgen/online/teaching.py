"""What one live request shows its process's student and router, and what its judge has said."""

from contextlib import ExitStack
from dataclasses import dataclass, field

from confgen.completions import Reply
from confgen.models.calls import Calls
from confgen.models.failures import without_text
from confgen.online.costs import real_cost
from confgen.online.learned_stages import Reading
from confgen.online.misses import first_is_miss
from confgen.online.process import Process
from confgen.run.answer import Answer
from confgen.run.execute import LOGGER, Answered, Failed, Outcome
from confgen.task.base import Fields
from confgen.task.task import Task


@dataclass
class Teaching:
    process: Process
    task: Task
    fields: Fields
    calls: Calls
    reading: Reading = field(default_factory=Reading)
    _has_priced_cache: bool = False

    def note_turn(self, is_cheap: bool) -> None:
        """Remember which stage has this turn of a conversation."""
        if self.task.is_routed:
            self.process.learned.conversations.note(self.task.prompt(self.fields), is_cheap)

    def price_lost_cache(self) -> None:
        """Once the last stage has replied, note what it cost that it missed the turn before."""
        last, was_cheap = self.task.stage, self.reading.was_cheap
        reply = self.calls.results.get(last.key(last.steps.start))
        if reply and was_cheap is not None and not self._has_priced_cache:
            self._has_priced_cache, conversations = True, self.process.learned.conversations
            self.calls.lost_cache = conversations.lost_cache(last, Reply(**reply), was_cheap)

    def teach_student(self, answer: Answer, weight: float) -> None:
        if self.task.has_student and answer.in_full and answer.replies:
            learned = self.process.learned
            learned.teach_student(self.reading, answer.compared, answer.replies[0], weight)

    def teach_router(self, whole: Outcome | None, weight: float, holds: ExitStack) -> None:
        """Show it a pair of replies. A second full run takes over the request's `holds`."""
        task, process = self.task, self.process
        is_judged = task.is_judged_in_pairs
        if isinstance(whole, Failed) and is_judged and len(whole.items) == task.budget:
            LOGGER.warning("The judge failed, which is a miss: %s", without_text(whole.error))
            self._count_verdict(is_read=False)
        if not (task.is_routed and isinstance(whole, Answered)) or whole.fell_back:
            return
        cheap = task.stages[0].cost(task.replies(self.calls, [0])[0]).alone
        costs = [cheap, real_cost(task, whole), self.calls.meter.cost]
        process.learned.teach_router(self.reading, first_is_miss(whole), costs, weight)
        if is_judged:
            readings = self.calls.readings
            self._count_verdict(all(read for kind, read, _ in readings if kind == "a verdict"))
            if process.wants_second_run():
                second = process.shared.running.start(self._second_run(whole))
                kept = holds.pop_all()
                second.add_done_callback(lambda _: kept.close())

    def _count_verdict(self, is_read: bool) -> None:
        totals = self.process.counts.totals
        totals.judged += 1
        totals.unreadable += not is_read

    async def _second_run(self, whole: Answered) -> None:
        try:
            is_passed = await self.task.passes_second_run(self.fields, self.calls, whole.items[-1])
        except Exception as error:
            LOGGER.warning("A second full run failed: %s", without_text(error))
            return
        totals = self.process.counts.totals
        totals.second_runs += 1
        totals.second_runs_passed += is_passed
