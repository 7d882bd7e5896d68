"""Progress bars. Where the output is not a terminal, a line for each tenth instead."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rich import progress as rich
from rich.console import Console

from raysim.fleet.ticks import describe
from raysim.job.schema.job import Job
from raysim.report.terminal.console import console as plain_console
from raysim.results.progress import Progress


class Bar:
    """One run's."""

    def __init__(self, display: rich.Progress, job: Job, label: str) -> None:
        self._display, self._job, self._label, self._tenths = display, job, label, 0
        self._task = display.add_task(label, total=1, state="starting the actors")

    def move(self, progress: Progress) -> None:
        job, console = self._job, self._display.console
        done = max(
            progress.rounds / (job.rounds or math.inf),
            progress.seconds / (job.duration or math.inf),
        )
        if progress.personalized is not None:
            done = progress.personalized
        self._display.update(self._task, completed=done, state=_state(job, progress))
        is_live = console.is_terminal or console.is_jupyter
        if not is_live and self._tenths != int(done * 10) and 0 < int(done * 10) < 10:
            self._tenths = int(done * 10)
            self.say(f"{self._label} {done:4.0%} {_state(job, progress)}")

    def say(self, line: str) -> None:
        """Print a line above the bars."""
        self._display.console.print(line)

    def remove(self, last: Progress | None) -> None:
        """Make room for other runs' bars, and leave a line if the run came to its end."""
        self._display.remove_task(self._task)
        if last:
            self.say(f"{self._label} done: {_state(self._job, last)}")


@dataclass(frozen=True)
class Bars:
    _display: rich.Progress

    def add(self, job: Job, label: str) -> Bar:
        return Bar(self._display, job, label)


@contextlib.contextmanager
def progress_bars(shown: bool, redraws: bool = True) -> Iterator[Bars]:
    live = None if redraws else False
    console = Console(
        stderr=True,
        quiet=not shown,
        markup=False,
        emoji=False,
        highlight=False,
        force_terminal=live,
        force_jupyter=live,
    )
    with rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(bar_width=20),
        rich.TextColumn("{task.fields[state]}", markup=False),
        rich.TimeElapsedColumn(),
        console=console,
        refresh_per_second=4,
        disable=not shown,
    ) as display:
        yield Bars(display)


@contextlib.contextmanager
def counting(title: str, total: int, shown: bool) -> Iterator[Callable[[], None]]:
    """A bar for this many runs. It gives the function to call as each one ends."""
    console = plain_console(stderr=True)
    console.quiet, is_live = not shown, console.is_terminal or console.is_jupyter
    console.print(f"{title}.")
    columns = rich.BarColumn(bar_width=40), rich.MofNCompleteColumn(), rich.TimeElapsedColumn()
    is_off = not (shown and is_live)
    with rich.Progress(*columns, console=console, transient=True, disable=is_off) as display:
        task = display.add_task(title, total=total)

        def tick() -> None:
            display.advance(task)
            done = int(display.tasks[0].completed)
            if not is_live and done < total and done % max(4, math.ceil(total / 4)) == 0:
                console.print(f"  {done} of {total} runs")

        yield tick


def _state(job: Job, progress: Progress) -> str:
    if progress.personalized is not None:
        return "personalizing"
    parts = [f"round {progress.rounds}" + (f"/{job.rounds}" if job.rounds else "")]
    parts.append(describe(progress.seconds))
    if not math.isnan(progress.test_accuracy):
        parts.append(f"accuracy {progress.test_accuracy:.3f}")
    elif not math.isnan(progress.test_loss):
        parts.append(f"loss {progress.test_loss:.4g}")
    return ", ".join(parts)
