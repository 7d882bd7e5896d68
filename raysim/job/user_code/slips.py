"""Slips in a user's class that Python lets pass: a misspelt name, or a hook's wrong arguments."""

import contextlib
import difflib
import inspect
import types
from collections.abc import Iterator
from typing import Any

from raysim.job.schema.method import overrides
from raysim.job.schema.registry import fields_of

_CLOSE = 0.81  # "linaer" is so close to "linear", and "nonlinear" is not.


def slip_in(method: Any, base: type) -> str | None:
    """What is wrong with an object of a subclass of `base`, as the rest of a sentence."""
    known = {name: getattr(base, name) for name in dir(base) if not name.startswith("_")}
    hooks = [name for name, each in known.items() if callable(each)]
    fields = {field.name for field in fields_of(type(method)).values()}
    overridden = [hook for hook in hooks if hook not in fields and overrides(method, hook)]
    for hook in overridden:
        if not _can_stand_for(getattr(method, hook), known[hook]):
            return f"has the wrong arguments for {hook}. Write {_signature(known[hook])}."
    classes = [each for each in type(method).__mro__ if each not in base.__mro__]
    names = [
        (name, kind)
        for kind in classes
        for name in vars(kind)
        if not (name.startswith("_") or name in known or name in fields)
    ]
    if "select" in known and not overrides(method, "select"):
        for name, kind in names:
            if inspect.isroutine(vars(kind)[name]) and _is_spare(name, classes):
                return f"has {name}, but no {_signature(known['select'])}, which is the hook."
    # A rule or a schedule with no hook at all is refused later, in its own words.
    for name, kind in names if overridden else ():
        for meant in sorted(known.keys() - vars(kind).keys()):
            is_alike = _is_close(name, meant) and _can_stand_for(
                getattr(method, name, None), known[meant]
            )
            if is_alike and _is_spare(name, classes):
                return (
                    f"has {name}, which nothing uses. Did you mean {meant}? "
                    f"If not, call it _{name}."
                )
    return None


def _is_close(name: str, meant: str) -> bool:
    name = name.lower()
    is_shuffled = sorted(name) == sorted(meant)
    return is_shuffled or difflib.SequenceMatcher(None, name, meant).ratio() >= _CLOSE


def _can_stand_for(own: Any, default: Any) -> bool:
    """Whether it takes the same arguments as a hook, or is the same kind of declaration."""
    if not callable(default):
        is_names = isinstance(default, tuple | None) and isinstance(own, tuple | list | str)
        return is_names or type(own) is type(default)
    _, *arguments = inspect.signature(default).parameters
    try:
        inspect.signature(own, follow_wrapped=False).bind(*arguments)
    except TypeError:
        return False
    except ValueError:  # Some compiled functions do not say what they take.
        pass
    return True


def _signature(hook: Any) -> str:
    return f"{hook.__name__}({', '.join(inspect.signature(hook).parameters)})"


def _is_spare(name: str, classes: list[type]) -> bool:
    """Whether no other method mentions it, so that it is no helper or constant of theirs."""
    members = (each for kind in classes for key, each in vars(kind).items() if key != name)
    return not any(name in _words(member) for member in members)


def _words(member: Any) -> Iterator[str]:
    """The names and the strings in a method's code, through its decorators."""
    if isinstance(member, str):
        yield member
    elif isinstance(member, types.CodeType):
        for each in (*member.co_names, *member.co_consts):
            yield from _words(each)
    else:
        for inner in ("__code__", "__wrapped__", "fget", "func"):
            if inspect.getattr_static(member, inner, None) is not None:
                yield from _words(getattr(member, inner))
        for cell in member.__closure__ or () if inspect.isfunction(member) else ():
            with contextlib.suppress(ValueError):  # The variable may have no value yet.
                yield from _words(getattr(cell.cell_contents, "__code__", None))
