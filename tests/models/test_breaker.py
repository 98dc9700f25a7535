"""A cheap stage's deadline and circuit breaker, on a clock that the tests move."""

import asyncio
from itertools import pairwise
from types import SimpleNamespace

import pytest

from confgen import loop
from confgen.errors import CallFailed
from confgen.models import breaker
from confgen.models.breaker import FAILURES, Breaker
from confgen.models.failures import Down, MaybeTooMany, Skipped


class Stage:
    def __init__(self, timeout=None):
        self.now, self.calls, self.running = 0, 0, loop.Background()
        self.breaker = Breaker("small", timeout, self.running)

    def ask(self, error=None, seconds=0, wait=0, is_streaming=False):
        """Return "ok", or the type of the error. The call takes `seconds`, and really `wait`."""

        async def work():
            self.calls, self.now = self.calls + 1, self.now + seconds
            await asyncio.sleep(wait)
            if error:
                raise error("The client wrote this.")
            return "ok"

        async def call():
            try:
                return await self.breaker.call(work, lambda: is_streaming)
            except CallFailed as failure:
                self.said = str(failure)
                return type(failure)
            finally:
                for _ in range(5):  # A trial ends in the background.
                    await asyncio.sleep(0)

        return loop.blocking(call())


@pytest.fixture
def stage(monkeypatch, request):
    stage = Stage(getattr(request, "param", None))
    monkeypatch.setattr(breaker, "time", SimpleNamespace(monotonic=lambda: stage.now))
    yield stage
    loop.blocking(stage.running.wind_up(0))


def test_only_failures_in_a_row_open_it(stage):
    errors = [*[CallFailed] * (FAILURES - 1), None, *[MaybeTooMany] * 5, *[CallFailed] * FAILURES]
    assert [*map(stage.ask, errors)] == [error or "ok" for error in errors]
    assert {stage.ask(CallFailed) for _ in range(100)} == {Skipped}
    assert stage.calls == len(errors) + 6  # Trials, for which no request waits.
    assert "client wrote" not in stage.said


def test_trials_get_rarer_and_one_that_works_closes_it(stage):
    tried = []
    for second in range(300):
        stage.now, before = second, stage.calls
        assert stage.ask(Down) is (Down if stage.now < FAILURES else Skipped)
        tried += [stage.now] * (stage.calls - before)
    gaps = [b - a for a, b in pairwise(tried[FAILURES - 1 :])]
    assert gaps == [1, 2, 4, 8, 16, 32, 50, 50, 50, 50]
    stage.now += 30
    assert [stage.ask() for _ in range(50)][-1] == "ok"


@pytest.mark.parametrize("stage", [0.02], indirect=True)
def test_no_request_waits_past_the_deadline_unless_its_stream_has_begun(stage):
    assert stage.ask(wait=0.1, is_streaming=True) == "ok"
    assert [stage.ask(wait=3600) for _ in range(FAILURES + 1)] == [Down] * FAILURES + [Skipped]
    assert stage.said == "small took longer than 0.02 seconds."


def test_the_deadline_follows_the_slowest_recent_call(stage):
    deadlines = [stage.breaker.deadline]
    for seconds in (0.1, 4, 1, 100):
        stage.ask(seconds=seconds)
        deadlines.append(stage.breaker.deadline)
    assert deadlines == pytest.approx([10, 5, 12, 12, 60])
