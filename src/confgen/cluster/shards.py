"""Calibrating and applying on a folder of Parquet shards, one part at a time."""

import pickle
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from confgen.cluster.connection import connected
from confgen.cluster.merging import merged
from confgen.core.calibration import LOGGED
from confgen.core.curves import Curves, Sums, Terms
from confgen.core.data import ColumnNames, Provenance, Strata
from confgen.core.guarantees import guarantee_of
from confgen.core.policy import Policy
from confgen.core.rules import Require, Rule, RuleSpec, Selector, refuse_looking_ahead
from confgen.core.threshold import Solution
from confgen.core.unreachable import blaming_cuts, explain
from confgen.errors import Error
from confgen.files import PathLike
from confgen.tables.shards import PART, Layout
from confgen.tables.table import Table
from confgen.tables.writing import applied_to


@dataclass(frozen=True)
class Shards:
    """A folder of Parquet files with one row an item, and a `step` column.

    An example's rows may lie in any of the files. With `ray`, the address of a cluster that sees
    the same folder, the parts are worked on there. Otherwise they pass through the temporary
    folder, which needs room for the columns in use.

    >>> import os
    >>> os.makedirs("shards", exist_ok=True)
    >>> confgen.export("answers.csv", "shards/0.parquet")
    >>> confgen.Shards("shards").calibrate(0.9).n
    821
    """

    folder: PathLike
    score: str = "score"
    label: str = "admissible"
    id: str = "id"
    ray: str | None = None

    def calibrate(
        self,
        gamma: float,
        *,
        select: Selector | str | None = None,
        require: Require | None = None,
        monotone: str = "enforce",
        floor: float = 0,
        confidence: float | None = None,
        trust_lengths: bool = False,
    ) -> Policy:
        """What `confgen.calibrate` would return for the same rows, bit for bit."""
        rule = RuleSpec(select=select, require=require, monotone=monotone, floor=floor).build()
        guarantee = guarantee_of(gamma, confidence).checked(rule, Strata({None: np.arange(0)}))
        if rule.selector.random or rule.compares_answers:
            raise Error(
                f"`{rule}` needs all the examples at once. Use a sample that fits in memory."
            )
        texts = rule.selector.distinct or rule.selector.post or not rule.requirement.needs_labels
        layout = Layout.of(
            Path(self.folder), self.id, [self.score, self.label], all_columns=bool(texts)
        )
        if layout.logged and not trust_lengths:
            raise Error(LOGGED)
        examined, inputs = layout.examined(self.score)
        refuse_looking_ahead(examined, rule.selector)
        cuts = rule.minds_cuts and not trust_lengths
        lengths: Counter[int] = Counter()
        firsts = set()
        with tempfile.TemporaryDirectory() as scratch:
            longest: dict[Path, int] = {}
            work = partial(_reduce, self.score, self.label, rule, guarantee.terms, cuts)
            for sums, seen, first in self._each(layout, work):
                (path := Path(scratch, f"{len(longest)}.sums")).write_bytes(pickle.dumps(sums))
                longest[path] = max(seen)
                lengths += seen
                firsts.add(first)
            if len(firsts) > 1:
                raise Error(f"In {self.folder}, some examples lack step 0, which others have.")
            budget = max(lengths)

            def parts() -> Iterator[Sums]:
                for path, own in longest.items():
                    yield pickle.loads(path.read_bytes())[-(own < budget)]

            solution = Solution(guarantee, merged(parts, guarantee), np.arange(0))
        if not solution.is_settled:
            raise Error(
                f"The threshold depends on labels that are missing in {self.folder}. Fill them in."
            )
        with blaming_cuts(rule, cuts * (lengths.total() - lengths[budget]), budget):
            if not isinstance(threshold := solution.threshold, float):
                raise explain(solution, rule)
        columns = ColumnNames(self.score, self.label, layout.id)
        source = Provenance(
            budget, min(lengths), columns, trust_lengths=trust_lengths, inputs=inputs
        )
        cutoff = solution.cutoff(threshold, solution.sums.abstention(threshold))
        return Policy(rule, guarantee, (cutoff,), source)

    def apply(self, policy: Policy, output: PathLike, *, key_by_id: bool = False) -> Counter[str]:
        """Write the picked rows to a new folder of Parquet files, and return their counts."""
        target = Path(output).resolve()
        if target.exists() or target.suffix or target.is_relative_to(Path(self.folder).resolve()):
            raise Error(
                f"The output for a folder is a new folder outside it, which {output} is not."
            )
        layout = Layout.of(
            Path(self.folder),
            self.id,
            [policy.columns.score] * policy.selector.reads_scores,
            all_columns=True,
        )
        scratch = target.with_name(f".{target.name}.unfinished")
        try:
            scratch.mkdir()
        except OSError as error:
            raise Error(f"Cannot make {scratch}: {error.strerror}.") from None
        try:
            counts = sum(
                self._each(layout, partial(_pick, policy, key_by_id, scratch)), Counter[str]()
            )
            scratch.rename(target)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return counts

    def _each(self, layout: Layout, work: Callable[[Layout, pl.DataFrame], Any]) -> Iterator[Any]:
        if self.ray is None:
            with tempfile.TemporaryDirectory() as scratch:
                yield from (work(layout, part) for part in layout.parts_on_disk(Path(scratch)))
            return
        with connected(self.ray):
            for result in _on_ray(layout, work):
                if isinstance(result, Error):
                    raise result
                yield result


def _on_ray(layout: Layout, work: Callable[[Layout, pl.DataFrame], Any]) -> Iterator[Any]:
    import ray.data

    def number(rows: Any) -> Any:
        return layout.numbered(pl.DataFrame(rows)).to_arrow()

    def reduce(rows: Any) -> Any:
        try:
            result = work(layout, pl.DataFrame(rows))
        except Error as error:
            result = error  # It is about the input, so Ray should not wrap it or try again.
        return pl.DataFrame({"result": [pickle.dumps(result)]}).to_arrow()

    ray.data.DataContext.get_current().enable_progress_bars = False
    rows = ray.data.read_parquet([str(path.resolve()) for path in layout.files], partitioning=None)
    numbered = rows.select_columns(layout.columns).map_batches(number, batch_format="pyarrow")
    for row in (
        numbered.groupby(PART, layout.parts).map_groups(reduce, batch_format="pyarrow").iter_rows()
    ):
        yield pickle.loads(row["result"])


def _reduce(
    score: str, label: str, rule: Rule, terms: Terms, cuts: bool, layout: Layout, part: pl.DataFrame
) -> tuple[list[Sums], Counter[int], int]:
    """The part's sums if its longest sequence is the budget and, last, if another's is longer."""
    table: Table = layout.table(part, score)
    samples = table.samples(score, label)
    lengths, counts = np.unique(samples.lengths, return_counts=True)
    masks = [samples.lengths < samples.budget + more for more in (0, 1)] if cuts else [None]
    strata = Strata.of(samples)
    sums = [
        Curves(samples, rule, strata, cut=cut).sums(strata.groups[None], terms) for cut in masks
    ]
    seen = Counter(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))
    return sums, seen, int(table.numbers("step").min())


def _pick(
    policy: Policy, key_by_id: bool, folder: Path, layout: Layout, part: pl.DataFrame
) -> Counter[str]:
    chosen, rows = applied_to(policy, layout.table(part, policy.columns.score), key_by_id)
    rows.write_parquet(folder / f"part-{part[PART][0]:05}.parquet")
    return Counter(chosen.counts())
