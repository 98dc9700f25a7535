"""The kinds of model that a task can name as its `provider`."""

from collections.abc import Callable
from dataclasses import dataclass

from confgen.errors import Error, needing
from confgen.models.model import FunctionModel, Model
from confgen.models.settings import ModelSettings


@dataclass(frozen=True)
class Provider:
    make: Callable[[ModelSettings], Model]
    concurrency: int = 1
    batch: int | None = None
    """How many samples one call usually draws; None if it can draw only one."""
    served: bool = False
    """Whether its calls go to an address, where tokens are counted by the call."""
    needs_limit: bool = False
    """Whether a question about an answer must be given a token limit and a temperature."""


def _openai(settings: ModelSettings) -> Model:
    from confgen.models.openai import OpenAIModel

    return OpenAIModel(settings)


def _transformers(settings: ModelSettings) -> Model:
    with needing("local"):
        from confgen.models.local import LocalModel
    return LocalModel(settings.name)


def _function(settings: ModelSettings) -> Model:
    if settings.function is None:
        raise Error(f"The model {settings.name!r} is a function. Pass the task that has it.")
    return FunctionModel(settings.function, settings.timeout)


PROVIDERS = {
    "openai": Provider(_openai, concurrency=8, batch=1, served=True),
    "transformers": Provider(_transformers, concurrency=32, batch=32, needs_limit=True),
    "function": Provider(_function),
}
