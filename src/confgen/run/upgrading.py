"""What an older store can only learn from its task, when a run first opens it.

`formats/migrations.py` does the rest, and marks the stores that need this.
"""

from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import asdict, replace
from functools import partial
from itertools import islice, product
from typing import Any

from confgen.completions import Reply
from confgen.errors import Error
from confgen.formats.migrations import OLD_FOLLOW_UPS, OLD_IDS, OLD_LIKELIHOOD
from confgen.formats.store import Store
from confgen.formats.store_thread import StoreThread
from confgen.functions import digest
from confgen.models.calls import Account, Calls, Results
from confgen.models.model import WITHOUT_LOGPROBS, Request
from confgen.models.settings import Sampling
from confgen.run.execute import Plan, execute
from confgen.task import scorers
from confgen.task.base import BaseTask
from confgen.task.stage import Stage
from confgen.task.task import Task


def refuse_old_likelihood(task: BaseTask, store: Store) -> None:
    scorings = [stage.scoring for stage in task.stages if task.kind == Task.kind]
    if store.get(OLD_LIKELIHOOD) and any(scorers.of(scoring).logprobs for scoring in scorings):
        raise Error(
            "The stored log-probabilities cover the reasoning too, and today's do not. Collect "
            f"into a new store. {WITHOUT_LOGPROBS}"
        )


def old_ids(store: Store) -> dict[str, str]:
    """Map a digest of its columns to each id that 0.1.0 may have made from its own sentences."""
    if not store.get(OLD_IDS):
        return {}
    stored = [*store.questions(done=True), *store.questions(done=False)]
    counts = Counter(digest(question.fields) for question in stored)
    return {key: row.id for row in stored if counts[key := digest(row.fields)] == 1}


async def adopt_old_follow_ups(task: BaseTask, store: StoreThread[Store]) -> None:
    """Store old questions to a scorer or a judge under today's keys, by a replay with no calls."""
    version = await store.do(lambda store: store.get(OLD_FOLLOW_UPS))
    if not version or (version == 2 and not any(s.settings.digests for s in task.all_stages)):
        return
    replay = task.with_stages(lambda stage: _Replaying(**_arguments(stage)))
    for row in await store.do(lambda store: [*store.questions(done=True), *store.pending()]):
        calls = _Unpaid(Account(), "", stored := await store.do(partial(Store.calls, question=row)))
        old_keys = set(stored)
        await execute(replay, row.fields, Plan(judged=True), calls)
        found = {key: stored[key] for key in stored.keys() - old_keys if stored[key] not in _BLANKS}
        await store.do(partial(Store.add_calls, question=row, results=found))
    await store.do(lambda store: store.set(OLD_FOLLOW_UPS, None))


_BLANKS: list[Any] = [{"text": ""}, [{"text": ""}]]
"""They stand in for a sample and for a follow-up that were never made."""


def _arguments(stage: Stage) -> dict[str, Any]:
    return {name: getattr(stage, name) for name in stage.__dataclass_fields__}


class _Unpaid(Calls):
    async def once(self, key: str, work: Callable[[], Awaitable[Any]], *, paid: bool = True) -> Any:
        return self.results.get(key, 0)


class _Replaying(Stage):
    async def _sample(self, calls: Calls, messages: Any, steps: Any, *_: Any) -> None:
        calls.results |= dict.fromkeys(map(self.key, steps), _BLANKS[0])

    async def _ask(self, calls: Calls, request: Request, key: str) -> None:
        # Version 2 knew a function by its name and `bound`, without its `code`.
        model = {part: name for part, name in self.settings.identity.items() if part != "code"}
        asked = digest(model, request.messages, request.sampling.described(), request.first_tokens)
        found = calls.results.get(f"follow-up {asked}") or self._of_version_1(
            calls.results, request
        )
        calls.results[key] = found or _BLANKS[1]

    def _of_version_1(self, results: Results, request: Request) -> list[dict[str, Any]] | None:
        """Find the reply that 0.1.0 got under one of its short token limits, if it still counts."""
        model, limit = self.settings, self.sampling.max_completion_tokens
        for tokens, temperature in product((1, 4, 12), (None, 0)):
            brief = Sampling(
                temperature=temperature,
                max_tokens=None if limit else tokens,
                max_completion_tokens=limit,
                extra=self.sampling.extra,
            ).model_dump(mode="json", exclude_none=True)
            identity = {"provider": model.provider, "name": model.name}
            asked = digest(identity, request.messages, brief, bool(request.first_tokens))
            if found := results.get(f"ask {asked}"):
                reply = Reply(**found[0])
                # A stated confidence is a score, so it must have come about as production's will.
                differs = reply.ended == "length" or temperature != request.sampling.temperature
                if not reply.said or (tokens == 12 and differs):
                    return None
                top = dict(islice((reply.first_tokens or {}).items(), request.first_tokens))
                return [asdict(replace(reply, first_tokens=top) if self.provider.served else reply)]
        return None
