"""The ways in which raysim says no."""

import difflib
from collections.abc import Callable, Iterable
from typing import TypeVar

OUT_OF_MEMORY = "Memory ran out. Free some, or use fewer clients, rows or actors."
_NAMES_SHOWN = 8
_PROBLEMS_SHOWN = 20

T = TypeVar("T")
R = TypeVar("R")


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


class Problems(InputError):
    """Several faults of one input, a line each."""

    def __init__(self, lines: list[str]) -> None:
        super().__init__(lines)
        self.lines = lines

    def __str__(self) -> str:
        more = len(self.lines) - _PROBLEMS_SHOWN
        rest = [f"There are {more:,} more."] if more > 0 else []
        shown = [f"- {line}" for line in self.lines[:_PROBLEMS_SHOWN]]
        return "\n".join([f"There are {len(self.lines):,} problems:", *shown, *rest])


def refuse_all(errors: Iterable[InputError]) -> None:
    """Raise one error that tells all of these, if there are any."""
    found = list(errors)
    if len(found) > 1:
        each = (error.lines if isinstance(error, Problems) else [str(error)] for error in found)
        raise Problems([line for lines in each for line in lines])
    if found:
        raise found[0]


def each_or_all_errors(read: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The result for each item. A refusal waits until the other items have been tried."""
    results, errors = [], []
    for item in items:
        try:
            results.append(read(item))
        except InputError as error:
            errors.append(error)
    refuse_all(errors)
    return results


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
