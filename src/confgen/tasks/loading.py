"""The tasks that a file or a policy can describe in full, by their `kind`."""

from confgen.core.policy import Policy
from confgen.errors import Error
from confgen.files import PathLike
from confgen.task.recorded import recorded_task
from confgen.task.task import Task
from confgen.tasks.claims import Claims
from confgen.tasks.clarify import Clarifier

KINDS: dict[str, type[Task]] = {kind.kind: kind for kind in (Task, Claims, Clarifier)}


def load_task(path: PathLike) -> Task:
    return Task.load(path, KINDS)


def task_for(policy: Policy, file: PathLike | None, base_url: str | None) -> Task | None:
    """The user's own task file, or else the task that the policy records, if it records one."""
    if file is not None and base_url is not None:
        raise Error("Give the address either in the task file or as --base-url, not both.")
    if file is not None:
        return load_task(file)
    record = policy.record
    return None if record.generator is None else recorded_task(record, base_url, KINDS)
