"""What `confgen label` is asked for, and what it says before and after the work."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from confgen.cli import options as o
from confgen.cli.hints import USUAL_SAMPLE, command
from confgen.cli.printing import paragraph, say
from confgen.core.calibration import Calibration
from confgen.core.data import Samples, Strata
from confgen.core.data.provenance import check_labelled
from confgen.core.guarantees import Guarantee, guarantee_of
from confgen.core.rules import RuleSpec
from confgen.errors import Error
from confgen.formats.store import Store
from confgen.labels import agreement
from confgen.labels.forecast import forecast
from confgen.labels.outcome import Outcome, outcome
from confgen.labels.queue import Queue
from confgen.labels.sample import draw_sample
from confgen.tables.stores import Stored, as_frame
from confgen.tables.table import Table

USUAL_GAMMA = 0.9


@dataclass
class Job:
    file: Path
    output: Path | None
    store: Path
    gamma: float | None
    table: o.TableFlags
    rule: o.RuleFlags
    promise: o.CalibrationFlags
    finished_at: int | None = None
    """The state of the labels for which the outcome was printed."""

    def queue(self, store: Store, examples: int | None) -> Queue:
        samples = self._samples(store, stored := Stored.of(store))
        if samples.logged and (self.gamma is not None or examples):
            raise Error("A log needs a label for all that was shown. Drop --gamma and --examples.")
        check_labelled(samples.process, None, True)
        with store.together():  # A flag that is refused leaves no sample behind.
            if examples:
                draw_sample(store, samples, examples, self.promise.seed, self.promise.cluster)
                samples = self._samples(store, stored)
            goal = None if self.gamma is None else self._goal(samples, self.gamma)
            queue = Queue(store, samples, goal, stored)
        if len(queue.items.looks.columns) == 1:
            raise Error(f"There is nothing to show raters: {self.file} has no input or output.")
        return queue

    def announce(self, queue: Queue, in_sheets: bool) -> None:
        count, sample = len(queue.samples), queue.samples.sampled()
        drawn = f"The sample has {len(sample):,} of the {count:,} examples. " * (
            len(sample) < count
        )
        paragraph(drawn + forecast(queue, in_sheets))
        hints = [f"--gamma {USUAL_GAMMA}"] * (self.gamma is None)
        hints += [f"--examples {USUAL_SAMPLE}"] * (not drawn and count > 2 * USUAL_SAMPLE)
        if hints and not queue.samples.logged:
            say(f"For fewer labels, add {' '.join(hints)}.")

    def finish(self, queue: Queue) -> Outcome:
        """The outcome, which is printed too."""
        if queue.samples.logged:
            found = Outcome("The log has its labels", [], f"confgen audit POLICY {self.store}")
        else:
            samples = self._samples(queue.store, queue.items.stored)
            found = outcome(samples, self.gamma or USUAL_GAMMA, self._goal, self._command)
        found.paragraphs.extend(_agreements(queue))
        if self.gamma is not None:
            say(f"No further label can move the threshold for γ = {self.gamma:g}.")
        say(f"\n{found.headline}:")
        for text in found.paragraphs:
            paragraph(text, "  ")
        if found.command:
            say(f"\nNext: {found.command}")
        sys.stdout.flush()
        self.finished_at = queue.changes
        return found

    def report(self, queue: Queue) -> None:
        if len(queue.open_items()):
            for text in [*_agreements(queue), f"At most {queue.remaining:,} labels remain."]:
                paragraph(text)
        elif self.finished_at != queue.changes:
            self.finish(queue)

    def _samples(self, store: Store, stored: Stored) -> Samples:
        score = o.only(self.table.scores)
        table = Table.of(as_frame(store, stored, self.file != self.store), score, None)
        return table.read_as(o.answer_of(self.table.answer)).samples(score)

    def _goal(self, samples: Samples, gamma: float) -> tuple[Calibration, Guarantee]:
        own = self.promise
        kind = own.confidence, own.among_answered, own.max_abstain, own.guarantee, bool(own.weight)
        guarantee = guarantee_of(gamma, *kind)
        selector = o.only(self.rule.rules(samples, guarantee.answers_only)).selector
        spec = RuleSpec(
            select=selector, require=self.rule.require, monotone=own.monotone, floor=own.floor
        )
        samples, rule = spec.applied_to(samples, guarantee.answers_only)
        strata = Strata.of(samples, own.group, own.cluster, own.weight)
        samples = samples.costed_by(self.rule.cost)
        return Calibration(samples, rule, strata, own.seed, own.trust_lengths), guarantee

    def _command(self, verb: str, gamma: float) -> str:
        """The store has the table's ids and labels under the usual names."""
        again = verb == "label"
        table = self.table if again else replace(self.table, id=None, label=None, column=None)
        output = self.output if again else "policy.json"
        words = [verb, self.file if again else self.store, "--gamma", gamma]
        words += [*o.as_flags(table, self.rule, self.promise), *(["-o", output] if output else [])]
        return command(*words)


def _agreements(queue: Queue) -> list[str]:
    return list(filter(None, [agreement.among_raters(queue), agreement.with_judge(queue)]))
