"""What rules, selectors and schedules have in common: the declarations that a job is checked by."""

from typing import Any, ClassVar


class Method:
    """The base of `Rule`, `Selector` and `Schedule`."""

    #: Whether it depends on real losses. It may then read them, and it cannot be planned.
    reads_losses: ClassVar[bool] = False
    #: The author's word that it cannot void a private job's ε. A subclass does not inherit it.
    keeps_privacy: ClassVar[bool] = False
    #: What it cannot go with, and why: another method's name, "privacy" or "regression".
    conflicts: ClassVar[dict[str, str]] = {}

    def check_job(self, job: dict[str, Any]) -> str | None:
        """Why it cannot run in this job, if it cannot. `job` has the tables of job.toml."""
        return None

    def __str__(self) -> str:
        """What messages call it."""
        return type(self).__name__


def overrides(method: Method | type[Method], *hooks: str) -> bool:
    """Whether it has its own version of any of these hooks. A field of that name is no hook."""
    kind = method if isinstance(method, type) else type(method)
    base = next(each for each in kind.__mro__ if Method in each.__bases__)
    return any(
        callable(own := getattr(kind, hook, None)) and own is not getattr(base, hook, None)
        for hook in hooks
    )


def declares_privacy(method: Method) -> bool:
    return vars(type(method)).get("keeps_privacy") is True
