"""Recorded inputs and outputs, replayed through a task with a student or a router."""

import asyncio
import tempfile
from pathlib import Path

import numpy as np

import confgen
from confgen import loop
from confgen.formats.store import Store

IN_FLIGHT = 4


def as_traffic(task, inputs, gamma, store=None, **options):
    """Send the inputs in order, and return their answers and the status at the end.

    A recorded model answers at once, where a real one takes a second. So the replay waits for
    each fit, which real traffic would overlap with a few dozen requests.
    """

    async def send(model):
        answers = []
        for start in range(0, len(inputs), IN_FLIGHT):
            answers += await asyncio.gather(*map(model.acall, inputs[start : start + IN_FLIGHT]))
            await model._shared.running.wind_up(600)
        return answers

    with tempfile.TemporaryDirectory() as folder:
        store = store or Path(folder, "live.db")
        with confgen.SelfCalibrating(task, gamma, store, **options) as model:
            return loop.blocking(send(model)), model.status()


def as_file(task, inputs, gamma, **options):
    """Answer the inputs as one file, and return each row's output and stage."""
    rows = [{"id": number, **task.fields_of(text)} for number, text in enumerate(inputs)]
    with tempfile.TemporaryDirectory() as folder:
        confgen.run_all(task, rows, log := Path(folder, "log.db"), gamma=gamma, **options)
        with Store(log, reading=True) as store:
            items = (store.items(store.find(str(number))) for number in range(len(rows)))
            picked = [next(one for one in own if one.columns["picked"]) for own in items]
    return [(item.output, item.columns["stage"]) for item in picked]


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))
