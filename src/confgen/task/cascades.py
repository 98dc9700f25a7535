"""A task's stages, from its file: one for a plain task, and several for a cascade."""

from confgen.errors import Error
from confgen.models.settings import MOST_ITEMS
from confgen.task.settings import ScorerSettings, TaskFile
from confgen.task.stage import FREE_SCORER, Stage

_USUAL = ScorerSettings(name="likelihood")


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
    names = [given.name or given.model.name for given in file.stage]
    stages, start = [], 0
    for place, (given, name) in enumerate(zip(file.stage, names, strict=True), 1):
        changed: dict[str, object] = {} if given.price is None else {"price": given.price}
        # A key goes only where its stage says that it belongs.
        if given.model.base_url and "api_key_env" not in given.model.model_fields_set:
            changed["api_key_env"] = None
        name = name if names.count(name) == 1 else f"{name} ({place})"
        is_doubted = given.samples == 1 and place < len(names)
        stages.append(
            Stage(
                given.model.model_copy(update=changed),
                given.sampling or file.sampling,
                f"stage {name}",
                file.currency,
                range(start, start := start + given.samples),
                given.scorer or ((file.scorer or _USUAL) if is_doubted else FREE_SCORER),
                name,
                given.sampling is not None,
            )
        )
    return stages
