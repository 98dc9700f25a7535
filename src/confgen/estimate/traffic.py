"""A log's requests by application: what each has cost, and a random sample of each to study."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from confgen.core.data import Array
from confgen.estimate.logs import LoggedRequest, Skipped
from confgen.functions import digest
from confgen.models.prices import prompt_length, text_length
from confgen.models.settings import Price
from confgen.online.applications import system_prompt_of, traits
from confgen.online.forecast import HORIZON
from confgen.online.learned.lessons import MOST_LESSONS
from confgen.online.learned.templates import text_of

FEWEST_REQUESTS = 100
_MOST_STUDIED, _MOST_SAMPLED, _MOST_TOKENS = 12, 20_000, 30_000_000
"""Applications; and in all their samples, requests and tokens."""
_RARE = 0.002
"""System prompts that a smaller share of the requests has count as one."""
_SHOWN = 40


class _Kind(NamedTuple):
    model: str | None
    traits: tuple[str, ...]
    why_once: str | None
    system_prompt: str | None


@dataclass
class Application:
    model: str | None
    """None if the log names none."""
    traits: tuple[str, ...]
    why_once: str | None
    """Why the gateway could only relay its requests, if that is so."""
    rows: Array
    cost: float = 0
    opening: str = ""
    """The first words of its system prompt, if all its requests have one."""
    has_one_prompt: bool = True
    sample: list[LoggedRequest] = field(default_factory=list)
    """In a random order. It is empty if the application is too small to study."""

    @property
    def horizon(self) -> int:
        """How many requests its forecast is for."""
        return min(len(self.rows), HORIZON)


class Traffic:
    """Reads a log twice, so that only its samples are ever in memory."""

    def __init__(self, read: Callable[[Skipped], Iterable[LoggedRequest]]) -> None:
        self._read, self.skipped = read, Skipped()
        kinds, places, numbers = dict[_Kind, int](), array("l"), array("d")
        for logged in read(self.skipped):
            named = tuple(traits(logged.settings))
            system = system_prompt_of(logged.messages)
            kind = _Kind(logged.settings.get("model"), named, logged.why_once, system)
            places.append(kinds.setdefault(kind, len(kinds)))
            numbers.extend((*_tokens(logged), np.nan if logged.cost is None else logged.cost))
        self._tokens, self._costs = np.split(np.frombuffer(numbers).reshape(-1, 3), [2], axis=1)
        self._costs, self.requests = self._costs[:, 0], len(places)
        counts, merged = np.bincount(places), dict[_Kind, int]()
        least = max(_RARE * self.requests, FEWEST_REQUESTS)
        groups = np.array(
            [
                merged.setdefault(
                    kind if n >= least else kind._replace(system_prompt=None), len(merged)
                )
                for kind, n in zip(kinds, counts, strict=True)
            ]
        )[places]
        rows = np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum()[:-1])
        self.applications = [
            Application(*kind[:3], own, has_one_prompt=kind.system_prompt is not None)
            for kind, own in zip(merged, rows, strict=True)
        ]

    @property
    def has_costs(self) -> bool:
        return bool(np.isfinite(self._costs).all())

    @property
    def usual_model(self) -> str | None:
        """The model with the largest bill or, if costs were not logged, the most tokens."""
        sizes, totals = (
            self._costs if self.has_costs else self._tokens,
            Counter[str | None](),
        )
        for application in self.applications:
            totals[application.model] += sizes[application.rows].sum()
        return totals.most_common(1)[0][0]

    def logged_price(self, model: str | None) -> Price | None:
        """Find the rates that explain a model's logged costs best."""
        rows = np.concatenate([own.rows for own in self.applications if own.model == model])
        if not (costs := self._costs[rows := rows[np.isfinite(self._costs[rows])]]).any():
            return None
        rates = nnls(self._tokens[rows], costs)[0] * 1e6
        return Price(input=float(f"{rates[0]:.3g}"), output=float(f"{rates[1]:.3g}"))

    def add_up(self, price_of: Callable[[str | None], Price]) -> None:
        """Find each application's bill, and put the dearest first."""
        for application in self.applications:
            logged, price = self._costs[application.rows], price_of(application.model)
            priced = price.of(*self._tokens[application.rows].T)
            application.cost = float(np.where(np.isnan(logged), priced, logged).sum())
        self.applications.sort(key=lambda application: (-application.cost, -len(application.rows)))

    def draw_samples(self) -> None:
        """Read the samples. The same log gives the same ones, so that no call is paid for twice."""
        studied = [own for own in self.applications if len(own.rows) >= FEWEST_REQUESTS]
        studied = [own for own in studied if not own.why_once][:_MOST_STUDIED]
        wanted: dict[int, Application] = {}
        for application in studied:
            tokens = self._tokens[application.rows].sum(axis=1).mean()
            most = min(_MOST_SAMPLED, _MOST_TOKENS / max(tokens, 1)) / len(studied)
            size = int(max(min(most, MOST_LESSONS), FEWEST_REQUESTS))
            rows = np.random.default_rng(0).permutation(application.rows)[:size]
            wanted |= dict.fromkeys(rows.tolist(), application)
        for row, logged in enumerate(self._read(Skipped()) if wanted else ()):
            if row in wanted:
                wanted[row].sample.append(logged)
        for application in studied:
            application.sample.sort(key=name_of)
            first = application.sample[0].messages[0]
            if application.has_one_prompt and first["role"] in ("system", "developer"):
                text = " ".join((text_of(first) or "").split())
                application.opening = text[:_SHOWN] + "…" * (len(text) > _SHOWN)


def name_of(logged: LoggedRequest) -> str:
    return digest(logged.messages, logged.settings, logged.reply.output, logged.time)


def _tokens(logged: LoggedRequest) -> tuple[float, float]:
    reply = logged.reply
    return reply.prompt_tokens or prompt_length(logged.messages), reply.tokens or text_length(
        reply.output
    )
