"""The labelling page and the one call that it makes."""

from pathlib import Path
from typing import Any, Literal

from fastapi import FastAPI
from pydantic import BaseModel

from confgen.functions import digest
from confgen.labels.queue import Queue, check_rater
from confgen.labels.views import QUESTIONS, panels
from confgen.web.server import add_page, new_app


class Action(BaseModel):
    rater: str
    action: Literal["next", "yes", "no", "later", "undo"]
    item: int = -1
    run: str = ""


def labelling_app(queue: Queue, folder: Path, question: str | None = None) -> FastAPI:
    """Requests are handled one at a time, on one thread, so the queue needs no lock."""
    app = new_app()
    asked = question or QUESTIONS.get(queue.samples.process.get("kind", ""), "Is this admissible?")
    run = digest(str(queue.store.path.resolve()), queue.samples.lengths.tolist())
    add_page(app, "page")

    @app.post("/act")
    async def act(given: Action) -> dict[str, Any]:
        rater, item = given.rater.strip(), None
        check_rater(rater)
        # A page left open from another run must not label this one's item of the same number.
        if given.run == run:
            if given.action in ("yes", "no"):
                queue.vote(rater, given.item, float(given.action == "yes"))
            elif given.action == "later":
                queue.later(rater, given.item)
            elif given.action == "undo":
                item = queue.undo(rater)
        item = queue.next(rater) if item is None else item
        view = [] if item is None else panels(queue.samples, item, folder)
        return {"run": run, "item": item, "question": asked, "panels": view, **queue.status()}

    return app
