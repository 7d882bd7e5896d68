"""The ways in which raysim says no."""

import difflib
from collections.abc import Iterable

_NAMES_SHOWN = 8


class InputError(ValueError):
    """A job, flag or file is wrong. The message names the place and the fix."""


class NoRows(InputError):
    """A table is empty, which is no fault where it is one of several."""


class RunError(RuntimeError):
    """A run failed after it had started. What it wrote so far can be read."""


class MachineError(RunError):
    """The machines failed, and not the job, so the same run can go on later."""


class DivergedError(RunError):
    """The model has blown up, so the same run would only do so again."""


class CallbackError(RunError):
    """A user's callback raised."""


def is_machines_fault(error: Exception) -> bool:
    """Whether a run's error says nothing about its job, as when the disk is full."""
    return isinstance(error, MachineError) or isinstance(error.__cause__, OSError)


def suggest(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """Name the choice nearest to a wrong word, or list them all when none is near."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    typed = word.strip().lower()
    near = difflib.get_close_matches(typed, by_lowercase, n=1, cutoff=0.6)
    near = near or [choice for choice in by_lowercase if len(typed) > 2 and typed in choice]
    if near:
        return f"Did you mean {prefix}{by_lowercase[near[0]]}?"
    return f"Choose from: {', '.join(by_lowercase.values()) or 'nothing'}."


def how_to_install(extra: str) -> str:
    """By way of the clone, as no package index is known to hold this distribution."""
    return f'In raysim\'s clone, run pip install ".[{extra}]"'


def some_of(names: list[str]) -> str:
    """The first few, in a message."""
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
