"""Which model really answers under each name that a task calls."""

from collections.abc import Callable
from dataclasses import dataclass, field

from confgen.models.failures import ModelReplaced


@dataclass
class ServedModels:
    """Holds each stage to the model that answered first, or that a policy was calibrated on."""

    by_role: dict[str, str] = field(default_factory=dict)
    remember: Callable[[dict[str, str]], object] | None = None
    """Is given `by_role` when a role is added. Without it, only the known roles are checked."""
    on_change: Callable[[str], None] | None = None
    """Is told when another model answers. Without it, that is an error."""

    def check(self, role: str, name: str, served_by: str) -> None:
        if role not in self.by_role and self.remember:
            self.by_role[role] = served_by
            self.remember(dict(self.by_role))
        if (before := self.by_role.get(role, served_by)) == served_by:
            return
        change = f"The model behind {name!r} was {before!r}, and is now {served_by!r}."
        if self.on_change is None:
            raise ModelReplaced(
                f"{change} What was calibrated on one does not hold for the other. Name the "
                "earlier one in the task, or collect into a new store and calibrate again. If the "
                "name stands for a router, and its mix of models is meant, set routed = true "
                "beside it."
            )
        self.by_role[role] = served_by
        self.on_change(change)
