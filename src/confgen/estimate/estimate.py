"""From a log to the task that would save the most on it, and a store that starts from there."""

import shutil
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from confgen import loop
from confgen.errors import Error
from confgen.estimate.forecasts import WORTH_HAVING, Forecast, total
from confgen.estimate.traffic import Traffic
from confgen.estimate.trial import Trial
from confgen.files import read_text, replacing, write_text
from confgen.formats.live_store import LiveStore
from confgen.formats.store_file import locked
from confgen.functions import digest
from confgen.models.limits import Limits
from confgen.models.prices import price_of, prompt_length, text_length
from confgen.models.settings import ModelSettings, Price
from confgen.online.costs import ASSUMED_LAST, with_assumed_prices
from confgen.online.credit import Credit
from confgen.online.self_calibrating import SelfCalibrating
from confgen.run.file_run import Watch
from confgen.task.comparing import QUESTION_TOKENS
from confgen.task.task import Task
from confgen.tasks.known_models import LARGE
from confgen.tasks.starting import Start

_MARK = "# From `confgen estimate`, which replaces this file unless you have changed it: {}\n"


@dataclass(frozen=True)
class Choices:
    gamma: float
    confidence: float | None = None
    models: Sequence[str] = ()
    """The cheap ones to try."""
    as_good: bool = False
    sample: int = 300
    prices: Mapping[str, Price] = field(default_factory=dict)
    logged_model: str | None = None
    base_url: str | None = None
    answer: str | None = None

    @property
    def opening(self) -> Credit:
        return Credit.opening(self.gamma, self.confidence)


@dataclass(frozen=True)
class Candidate:
    """A task, and what it would save."""

    cheap: str | None
    has_student: bool
    text: str
    store: Path
    forecasts: list[Forecast]

    @property
    def saving(self) -> float:
        return total(self.forecasts)[0]

    @property
    def name(self) -> str:
        return ", then ".join(filter(None, ["a student" * self.has_student, self.cheap]))


class Estimate:
    """Its stores are temporary until `write`."""

    def __init__(self, traffic: Traffic, choices: Choices, output: Path) -> None:
        self.traffic, self.choices, self.output = traffic, choices, output
        self.store, self.calls = (output.with_suffix(end) for end in (".live.db", ".estimate.db"))
        self.candidates: list[Candidate] = []
        self.spent = 0.0
        usual = traffic.usual_model
        self.last = usual or choices.logged_model or LARGE
        if self.last in choices.models:
            raise Error(f"{self.last} is the model of the log. Give --model a cheaper one.")
        self._prices = {name: self._price(name, name) for name in choices.models}
        self._prices[self.last] = self._price(self.last, usual)
        rates = {own.model: self._rates(own.model) for own in traffic.applications}
        self.is_priced = all(rates.values())
        """Whether the bill is in dollars, and not only in proportion."""
        traffic.add_up(lambda model: rates[model] or ASSUMED_LAST)
        traffic.draw_samples()
        self._studied = [own for own in traffic.applications if own.sample]
        self._folder = tempfile.TemporaryDirectory()

    def __enter__(self) -> "Estimate":
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    @property
    def best(self) -> Candidate:
        """The one that saves the most. A further stage must be worth having."""
        best = max(self.candidates, key=lambda own: own.saving - WORTH_HAVING * bool(own.cheap))
        # If nothing saves, a model that was paid for has more to say about why.
        return best if best.saving >= WORTH_HAVING else self.candidates[-1]

    @property
    def unpriced(self) -> list[str]:
        return [name for name, price in self._prices.items() if price is None]

    def most_cost(self, cheap: str) -> tuple[int, float | None]:
        """Count the requests that trying a model takes at most, and estimate their cost."""
        task, requests, cost = self._task(self._text(cheap, False)), 0, 0.0
        own, last = (stage.rates for stage in with_assumed_prices(task).stages)
        assert own is not None
        assert last is not None
        for application in self._studied:
            for logged in application.sample[: self.choices.sample]:
                prompt = logged.reply.prompt_tokens or prompt_length(logged.messages)
                reply = logged.reply.tokens or text_length(logged.reply.output)
                # A second call tells how sure a model is, if its log-probabilities do not.
                requests, cost = requests + 1, cost + 2 * own.of(prompt, reply)
                cost += 2 * self.choices.as_good * last.of(prompt + 2 * reply + QUESTION_TOKENS, 4)
        return requests, cost if task.is_priced else None

    def attempt(self, cheap: str | None, max_cost: float | None, watch: Watch | None) -> None:
        """Try the student alone, or a cheap model: after the student, if that has helped."""
        helped = (
            (own.saving >= WORTH_HAVING for own in self.candidates[0].forecasts) if cheap else ()
        )
        has_student = cheap is None or any(helped)
        text, choices = self._text(cheap, has_student), self.choices
        store = Path(self._folder.name, f"{len(self.candidates)}.db")
        limits = Limits(None, None if max_cost is None else max_cost - self.spent)
        with SelfCalibrating(
            self._task(text), choices.gamma, store, confidence=choices.confidence
        ) as model:
            trial = Trial(model)
            findings = loop.blocking(
                trial.study(self._studied, choices.sample, self.calls, limits, watch)
            )
        self.spent += trial.spent
        found = dict(zip(map(id, self._studied), findings, strict=True))
        forecasts = [
            Forecast.of(own, found[id(own)], cheap, choices.opening)
            if own.sample
            else Forecast.unstudied(own)
            for own in self.traffic.applications
        ]
        self.candidates.append(Candidate(cheap, has_student, text, store, forecasts))

    def write(self) -> None:
        """Write the best task, and its store."""
        check_replaceable(self.output)
        with locked(self.store):
            write_text(
                self.output, _MARK.format(digest(self.best.text)[:8]) + self.best.text, "task"
            )
            with replacing(self.store, "run store") as scratch:
                shutil.copyfile(self.best.store, scratch)

    def _text(self, cheap: str | None, has_student: bool) -> str:
        models, choices = [*filter(None, [cheap]), self.last], self.choices
        job = "prose" if choices.as_good and cheap else "gateway"
        start = Start(None, job, models, choices.base_url, choices.answer, {}, [], 0)
        return replace(start, has_student=has_student, prices=self._prices).text()

    @staticmethod
    def _task(text: str) -> Task:
        return Task(**tomllib.loads(text))

    def _price(self, name: str, logged_as: str | None) -> Price | None:
        """Take the price that was given, or else the list's, or else what the log shows."""
        if name in self.choices.prices:
            return self.choices.prices[name]
        is_logged = any(own.model == logged_as for own in self.traffic.applications)
        listed = price_of(ModelSettings(name=name), None, True, "USD")
        return listed or (self.traffic.logged_price(logged_as) if is_logged else None)

    def _rates(self, model: str | None) -> Price | None:
        return self._price(model or self.last, model)


def check_replaceable(output: Path) -> None:
    """Refuse to replace a task file that is the user's, or a store that has served requests."""
    if output.suffix.lower() != ".toml":
        raise Error(f"{output} does not end in .toml. Choose another name with -o.")
    if output.exists():
        first, _, rest = read_text(output).partition("\n")
        if f"{first}\n" != _MARK.format(digest(rest)[:8]):
            raise Error(f"{output} exists, and would be lost. Choose another name with -o.")
    if (store := output.with_suffix(".live.db")).exists():
        with LiveStore(store, reading=True) as opened:
            parts = opened.processes().values()
        if any(own.get("totals", {}).get("requests") for own in parts):
            raise Error(
                f"{store} has served requests, and would be lost. Choose another name with -o."
            )
