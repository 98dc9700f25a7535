"""A folder of Parquet shards, regrouped on disk so that each part holds whole examples."""

from __future__ import annotations

import math
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from confgen.core.data import POLICY_COLUMNS, Samples
from confgen.core.rules import EXAMINED, STATED
from confgen.errors import Error
from confgen.tables import cells
from confgen.tables.frames import Frame, find, require
from confgen.tables.sources import shard_files
from confgen.tables.table import Table

PART = "confgen part"
ROWS_AT_ONCE = 2_000_000
BYTES_AT_ONCE = 200_000_000
"""A part is kept to about this many rows and, where all the columns are read, bytes on disk."""


@dataclass(frozen=True)
class Layout:
    """What is known of a folder from its files' footers."""

    folder: Path
    files: list[Path]
    rows: list[int]
    columns: list[str]
    id: str
    parts: int
    logged: bool

    @classmethod
    def of(cls, folder: Path, id: str, needed: Sequence[str], *, all_columns: bool) -> Layout:
        files, rows = shard_files(folder), []
        columns: list[str] = []
        for path in files:
            try:
                frame = Frame(
                    pl.DataFrame(schema=pl.read_parquet_schema(path)), np.arange(0), str(path)
                )
                rows.append(pl.scan_parquet(path, glob=False).select(pl.len()).collect().item())
            except (pl.exceptions.PolarsError, OSError) as error:
                raise Error(f"Cannot read {path} as Parquet: {error}") from None
            names = [require(frame, name) for name in (id, "step", *needed)]
            if all_columns:
                names += frame.data.columns
            if path != files[0] and set(names) != set(columns):
                raise Error(f"{path} has other columns than {files[0]}.")
            columns = list(dict.fromkeys(names))
        if not sum(rows):
            raise Error(f"There are no rows in {folder}.")
        size = sum(path.stat().st_size for path in files) if all_columns or len(needed) > 2 else 0
        parts = math.ceil(max(sum(rows) / ROWS_AT_ONCE, size / BYTES_AT_ONCE))
        logged = all(find(frame, name) for name in POLICY_COLUMNS)
        return cls(folder, files, rows, columns, columns[0], parts, logged)

    def examined(self, score: str) -> tuple[Samples, tuple[int, int] | None]:
        """A few whole examples with their text, and `Policy.inputs` for all of them."""
        shards = [pl.scan_parquet(path, glob=False) for path in self.files]
        rows = pl.concat(shards, how="diagonal_relaxed")
        frame = Frame(pl.DataFrame(schema=rows.collect_schema()), np.arange(0), str(self.folder))
        id, step, inputs = pl.col(self.id), require(frame, "step"), None
        if name := find(frame, "input"):
            number = pl.col(step).cast(pl.Float64, strict=False)
            first = rows.select(number.min()).collect(engine="streaming").item()
            given = rows.filter(number == first).select(
                pl.when(pl.col(name).cast(pl.String) != "").then(pl.col(name).hash())
            )
            hashes = given.collect(engine="streaming").to_series()
            distinct = hashes.drop_nulls().n_unique() + hashes.null_count()
            inputs = (distinct, len(hashes)) if distinct < len(hashes) else None
        if not any(find(frame, name) for name in ("output", "answer", STATED)):
            return Samples([[0]]), inputs
        some = rows.head(100 * EXAMINED).select(id.unique(maintain_order=True).head(EXAMINED))
        data = rows.filter(id.is_in(some.collect().to_series().implode())).collect(
            engine="streaming"
        )
        return self.table(self.numbered(data), score).samples(score, labelled=False), inputs

    def numbered(self, data: pl.DataFrame) -> pl.DataFrame:
        """The rows, each with the part that its example belongs to."""
        ids = cells.texts(Frame(data, np.arange(0), str(self.folder)), self.id)
        return data.with_columns((ids.hash() % self.parts).alias(PART))

    def table(self, data: pl.DataFrame, score: str) -> Table:
        """One part as a table. Its rows have lost their places, so errors name the step instead."""
        frame = Frame(data.drop(PART), np.arange(0), str(self.folder), "step")
        steps = data[require(frame, "step")].to_numpy()
        return Table.of(replace(frame, rows=steps), score, self.id)

    def parts_on_disk(self, scratch: Path) -> Iterator[pl.DataFrame]:
        """Read the shards once, a slice at a time, and then yield each part."""
        size = math.ceil(sum(self.rows) / self.parts)
        for path, rows in zip(self.files, self.rows, strict=True):
            shard = pl.scan_parquet(path, glob=False).select(self.columns)
            for start in range(0, rows, size):
                sliced = self.numbered(shard.slice(start, size).collect())
                for (part,), piece in sliced.partition_by(PART, as_dict=True).items():
                    with (scratch / f"{part}.rows").open("ab") as file:
                        pickle.dump(piece, file)
        for path in sorted(scratch.glob("*.rows")):
            with path.open("rb") as file:
                pieces = []
                while file.peek(1):
                    pieces.append(pickle.load(file))
            path.unlink()
            yield pl.concat(pieces, how="vertical_relaxed")
