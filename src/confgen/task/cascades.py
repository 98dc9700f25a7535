"""A task's stages, from its file: one for a plain task, and several for a cascade."""

from typing import NamedTuple

from confgen.errors import Error
from confgen.models.encoder import USUAL_ENCODER
from confgen.models.settings import MOST_ITEMS
from confgen.task.settings import ROUTER, STUDENT, ScorerSettings, StageSettings, TaskFile
from confgen.task.stage import FREE_SCORER, Stage

_USUAL = ScorerSettings(name="likelihood")


class Learning(NamedTuple):
    has_student: bool = False
    has_router: bool = False
    encoder: str | None = None


def learning_of(file: TaskFile) -> Learning:
    """Find what learns from the last stage, and check where it stands."""
    students = [given for given in file.stage if given.student]
    routers = [
        given
        for place, given in enumerate(_paid(file))
        if (given.scorer or not place) and _scoring(file, given).name == ROUTER
    ]
    if students and (students != file.stage[:1] or len(file.stage) < 2):
        raise Error("A student is the first [[stage]], and learns from a model's stage after it.")
    if students and (stray := students[0].model_fields_set - {"student", "encoder"}):
        raise Error(f"A student's stage takes only `encoder`. Leave out `{min(stray)}`.")
    if (routers or (file.scorer and file.scorer.name == ROUTER)) and not (
        len(paid := _paid(file)) == 2 and routers == paid[:1]
    ):
        raise Error("A router is the scorer of the first of two models' [[stage]]s.")
    encoders = {given.encoder for given in file.stage} - {None}
    if len(encoders) > bool(students or routers):
        raise Error("`encoder` is for a student or a router, and a task has one.")
    encoder = next(iter(encoders), USUAL_ENCODER) if students or routers else None
    return Learning(bool(students), bool(routers), encoder)


def _paid(file: TaskFile) -> list[StageSettings]:
    return [given for given in file.stage if not given.student]


def _scoring(file: TaskFile, given: StageSettings) -> ScorerSettings:
    return given.scorer or file.scorer or _USUAL


def _of_the_reply(scoring: ScorerSettings) -> ScorerSettings:
    """Leave out a router, which has scored the input before there is a reply."""
    if scoring.reply and scoring.name != ROUTER:
        raise Error(f"Only the scorer 'router' takes a `reply`, and this one is {scoring.name!r}.")
    if scoring.name != ROUTER:
        return scoring
    return (
        scoring.model_copy(update={"name": scoring.reply, "reply": None})
        if scoring.reply
        else FREE_SCORER
    )


def stages_of(file: TaskFile, reads_scores: bool) -> list[Stage]:
    """A score that no rule will read is the free one, unless the task asks for another."""
    if (file.model is None) == (not file.stage):
        raise Error("A task needs either a [model] section or [[stage]]s, and not both.")
    if file.model is not None:
        scoring = file.scorer or (_USUAL if reads_scores else FREE_SCORER)
        return [
            Stage(file.model, file.sampling, "model", file.currency, range(file.budget), scoring)
        ]
    if "budget" in file.model_fields_set:
        raise Error("The budget of [[stage]]s is the sum of their `samples`. Leave it out.")
    if len(file.stage) < 2 or sum(given.samples for given in file.stage) > MOST_ITEMS:
        raise Error(
            f"It takes at least two [[stage]]s, with at most {MOST_ITEMS:,} samples in all."
        )
    paid = _paid(file)
    models = [given.model for given in paid if given.model]
    if len(models) < len(paid):
        place = next(at for at, one in enumerate(file.stage, 1) if not (one.model or one.student))
        raise Error(f"The task is not valid: its stage {place} needs a 'model'.")
    names = [given.name or model.name for given, model in zip(paid, models, strict=True)]
    if len(paid) < len(file.stage):
        names = [f"{name} (model)" if name == STUDENT else name for name in names]
    stages, start = [], 0
    for place, (given, model, name) in enumerate(zip(paid, models, names, strict=True), 1):
        changed: dict[str, object] = {} if given.price is None else {"price": given.price}
        # A key goes only where its stage says that it belongs.
        if model.base_url and "api_key_env" not in model.model_fields_set:
            changed["api_key_env"] = None
        name = name if names.count(name) == 1 else f"{name} ({place})"
        is_doubted = given.samples == 1 and place < len(names)
        stages.append(
            Stage(
                model.model_copy(update=changed),
                given.sampling or file.sampling,
                f"stage {name}",
                file.currency,
                range(start, start := start + given.samples),
                _of_the_reply(_scoring(file, given) if is_doubted else given.scorer or FREE_SCORER),
                name,
                given.sampling is not None,
            )
        )
    return stages
