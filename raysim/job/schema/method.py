"""What rules, selectors and schedules have in common: the declarations that a job is checked by."""

import inspect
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
        callable(own := getattr(kind, hook, None))
        and own is not getattr(base, hook, None)
        and not _is_helper(kind, hook, own, getattr(base, hook, None))
        for hook in hooks
    )


def _is_helper(kind: type, name: str, own: Any, hook: Any) -> bool:
    """Whether its other methods call it, with other arguments than the hook's.

    A release that had no hook of this name ran such a class as it was meant.
    """
    if not (inspect.isfunction(own) and inspect.isfunction(hook)):
        return False
    code = own.__code__
    if code.co_argcount == hook.__code__.co_argcount or code.co_flags & inspect.CO_VARARGS:
        return False
    others = (each for key, each in vars(kind).items() if key != name)
    calls = any(name in each.__code__.co_names for each in others if inspect.isfunction(each))
    return calls and not (own.__defaults__ and code.co_argcount > hook.__code__.co_argcount)


def declares_privacy(method: Method) -> bool:
    return vars(type(method)).get("keeps_privacy") is True
