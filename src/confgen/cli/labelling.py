"""What `confgen label` is asked for, and what it says before and after the work."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from confgen.cli import options as o
from confgen.cli.hints import USUAL_SAMPLE, command
from confgen.cli.printing import paragraph, plain, say
from confgen.core.calibration import Calibration
from confgen.core.data import Samples, Strata
from confgen.core.data.provenance import check_labelled
from confgen.core.fitting.setting_aside import stand_in
from confgen.core.guarantees import Guarantee, guarantee_of
from confgen.core.needed_labels import compared_items
from confgen.core.rules.requirements import Requirement
from confgen.core.rules.selections import full_run
from confgen.errors import Error, typed
from confgen.formats.live_store import shown_store
from confgen.formats.store import Store
from confgen.labels import agreement, pairs
from confgen.labels.forecast import forecast
from confgen.labels.outcome import Outcome, outcome
from confgen.labels.queue import Queue
from confgen.labels.sample import draw_sample
from confgen.online.exports import judged_pairs
from confgen.tables.stores import Stored, as_frame
from confgen.tables.table import Table

USUAL_GAMMA, USUAL_PAIRS = 0.9, 50


@dataclass
class Job:
    file: Path
    store: Path
    gamma: float | None
    table: o.TableFlags
    rule: o.RuleFlags
    promise: o.CalibrationFlags
    other_flags: list[Any]
    """What else `confgen label` needs, to go on in the same way."""
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    """Those that were printed, by the queue's number of changes."""

    def queue(self, store: Store, examples: int | None, or_lower: bool) -> Queue:
        samples = self._samples(store, stored := Stored.of(store))
        if samples.logged and (self.gamma is not None or examples):
            raise Error("A log needs a label for all that was shown. Drop --gamma and --examples.")
        check_labelled(samples.record, None, True)
        if examples:
            draw_sample(store, samples, examples, self.promise.seed, self.promise.cluster)
            samples = self._samples(store, stored)
        goal = None if self.gamma is None else self._goal(samples)
        compared = None if samples.logged else self._comparison(samples)
        relevant = compared_items(*self._goal(samples)) if compared and not goal else None
        queue = Queue(store, samples, goal, stored, relevant)
        if compared and compared.takes_verdicts:
            calibration, _ = goal or self._goal(samples)
            everyone = samples.read_as(calibration.samples.kind)
            full = np.flatnonzero(full_run(everyone, stand_in(calibration.rule).selector).mask)
            queue.items.beside = np.repeat(full, samples.lengths)
        if or_lower:
            queue.allow_lower_target()
        if len(queue.items.looks.columns) == 1:
            raise Error(f"There is nothing to show raters: {self.file} has no input or output.")
        return queue

    def announcement(self, queue: Queue, in_sheets: bool) -> list[str]:
        count, drawn = len(queue.samples), len(queue.samples.sampled())
        size = f"The sample has {drawn:,} of the {count:,} examples. " if drawn < count else ""
        hints = [f"--gamma {USUAL_GAMMA}"] * (self.gamma is None)
        hints += [f"--examples {USUAL_SAMPLE}"] * (drawn == count > 2 * USUAL_SAMPLE)
        advice = [f"For fewer labels, add {' '.join(hints)}."] if hints else []
        return [size + forecast(queue, in_sheets), *advice * (not queue.samples.logged)]

    def finish(self, queue: Queue) -> Outcome:
        """Work out the outcome, and print it once."""
        if found := self.outcomes.get(queue.changes):
            return found
        export = command("export", self.store, "-o", f"{self.store}.csv")
        if queue.samples.logged:
            audit = f"To check them, give your policy's file and {self.store} to `confgen audit`."
            found = Outcome("The log has its labels", [audit])
        else:
            try:
                goal = self._goal(self._samples(queue.store, queue.items.stored))
                found = outcome(*goal, self._calibrate_command, export, self.gamma is not None)
            except Error as error:
                found = Outcome("The labels are saved, but give no promise", [str(error)], export)
        found.paragraphs.extend(_agreements(queue))
        if self.gamma is not None:
            say(f"No further label can move the threshold for the target of {self.gamma:g}.")
        say(f"\n{found.headline}:")
        for text in found.paragraphs:
            paragraph(text, "  ")
        print(found.command and f"\nNext: {plain(found.command)}", flush=True)
        return self.outcomes.setdefault(queue.changes, found)

    def report(self, queue: Queue, went_on: bool) -> None:
        """Print the last words. Only now can another `confgen label` use the store."""
        if is_open := len(queue.open_items()):
            for text in [*_agreements(queue), f"At most {queue.remaining:,} labels remain."]:
                paragraph(text)
        if went_on if is_open else self.finish(queue).can_go_on:
            flags = "--gamma", self.gamma, "--or-lower", *self.other_flags
            given = o.as_flags(self.table, self.rule, self.promise)
            say(f"Next: {command('label', self.file, *flags, *given)}")

    def _samples(self, store: Store, stored: Stored) -> Samples:
        score = o.only(self.table.scores)
        table = Table.of(as_frame(store, stored, self.file != self.store), score, None)
        return table.read_as(o.answer_of(self.table.answer)).samples(score)

    def _comparison(self, samples: Samples) -> Requirement | None:
        """The requirement, if it compares labelled items with the full run."""
        # Flags must be right, but labelling does not need a store's own rule to be known here.
        with suppress(*[] if o.as_flags(self.rule) else [Error]):
            requirement = o.only(self.rule.rules(samples, self.promise.among_answered)).requirement
            if requirement.against_full_run and requirement.needs_labels:
                return requirement
        return None

    def _goal(self, samples: Samples) -> tuple[Calibration, Guarantee]:
        own, gamma = self.promise, USUAL_GAMMA if self.gamma is None else self.gamma
        kind = own.confidence, own.among_answered, own.max_abstain, own.guarantee, bool(own.weight)
        guarantee = guarantee_of(gamma, *kind)
        rule = o.only(self.rule.rules(samples, guarantee.answers_only))
        rule = replace(rule, monotone=own.monotone, floor=typed(own.floor, "floor"))
        samples = rule.examples_of(samples).costed_by(self.rule.cost)
        strata = Strata.of(samples, own.group, own.cluster, own.weight)
        return Calibration(samples, rule, strata, own.seed, own.trust_lengths), guarantee

    def _calibrate_command(self, gamma: float) -> str:
        table = replace(self.table, id=None, label=None, column=None)  # The store has usual names.
        flags = o.as_flags(table, self.rule, self.promise)
        return command("calibrate", self.store, "--gamma", gamma, *flags, "-o", "policy.json")


@dataclass
class PairsJob:
    """People's check of a gateway's judge. `source` is the gateway's store, or the sample's own."""

    source: str
    process: str | None
    printed: int = -1
    """The queue's number of changes when the findings were last printed."""

    def queue(self, store: Store, examples: int | None, or_lower: bool) -> Queue:
        origin = [Path(shown_store(self.source)).name, self.process]
        if not (sample := store.get(pairs.PAIRS)):
            if store.count(done=True) or store.count(done=False):
                raise Error(f"{store.path} holds other items. Choose another store with -o.")
            size = examples or USUAL_PAIRS
            sample = pairs.draw(judged_pairs(self.source, self.process), size)
            store.set(pairs.PAIRS, sample := sample | {"origin": origin, "size": size})
        is_other = origin not in (sample["origin"], [store.path.name, None])
        if is_other or examples not in (None, sample["size"]):
            raise Error(
                f"{store.path} holds another sample: {len(sample['pairs']):,} pairs from "
                f"{sample['origin'][0]}. For a new one, name a new store with -o."
            )
        return pairs.queue_of(store)

    def announcement(self, queue: Queue, in_sheets: bool) -> list[str]:
        sample = queue.store.get(pairs.PAIRS)
        size = f"The sample has {len(sample['pairs']):,} of the {sample['judged']:,} judged pairs."
        size += f" It leaves out {sample['identical']:,} with identical replies." * bool(
            sample["identical"]
        )
        return [size, *([] if in_sheets else pairs.findings(queue))]

    def finish(self, queue: Queue) -> Outcome:
        """Work out the findings, and print them once."""
        count = int((queue.counts >= queue.people.needed).sum())
        headline = f"People have checked {count:,} of the sample's {len(queue.samples):,} pairs"
        found = Outcome(headline, pairs.findings(queue))
        if found.paragraphs and self.printed != queue.changes:
            self.printed = queue.changes
            say(f"\n{headline}:")
            for text in found.paragraphs:
                paragraph(text, "  ")
            print(flush=True)
        return found

    def report(self, queue: Queue, went_on: bool) -> None:
        self.finish(queue)


def _agreements(queue: Queue) -> list[str]:
    return list(filter(None, [agreement.among_raters(queue), agreement.with_judge(queue)]))
