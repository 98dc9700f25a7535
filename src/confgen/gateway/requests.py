"""What a stage changes in a client's request: its model, its settings and its scorer's needs."""

from confgen.gateway.wire.wire import Json, Wire
from confgen.models.model import Request
from confgen.models.settings import LIMITS
from confgen.task.stage import COLD, Stage


def for_stage(wire: Wire, body: Json, stage: Stage, request: Request, is_last: bool) -> Json:
    """Copy a request for one call. Only a cheap stage's own settings go before the client's."""
    own = stage.sampling.sent()
    asked = wire.settings(body) if own or not request.steps else {}
    limit = asked.get("max_completion_tokens") or asked.get("max_tokens")
    if is_last or not stage.has_own_sampling:
        taken = {*asked, *LIMITS} if limit else asked
        own = {name: value for name, value in own.items() if name not in taken}
    elif isinstance(limit, int) and stage.sampling.limit:
        body = {name: value for name, value in body.items() if name not in LIMITS}
        own |= {name: min(own[name], limit) for name in LIMITS if name in own}
    if not request.steps and (asked | own).get("temperature", 1) < COLD:
        own["temperature"] = 1
    is_first = stage.steps.start in (request.steps or ())
    # With one seed, all the samples would be the same.
    if wire.takes_n and (not is_first if "seed" in body else stage.sampling.seed is not None):
        own["seed"] = request.seeds[0]
    own |= {"n": len(request.seeds)} if len(request.seeds) > 1 else {}
    return wire.with_settings(body, own | {"model": stage.settings.name})


def has_lower_limit(wire: Wire, body: Json, sent: Json) -> bool:
    """Say whether a stage allowed fewer tokens than the client did."""
    asked, given = (
        next(filter(None, map(wire.settings(one).get, LIMITS)), None) for one in (body, sent)
    )
    return given != asked
