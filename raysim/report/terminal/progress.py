"""The progress bar. Where the output is not a terminal, a line for each tenth instead."""

import contextlib
import math
from collections.abc import Callable, Iterator

from rich import progress as bars
from rich.console import Console

from raysim.fleet.ticks import describe
from raysim.job.schema.job import Job
from raysim.results.progress import Progress


@contextlib.contextmanager
def progress_bar(
    job: Job, label: str, shown: bool, redraws: bool = True
) -> Iterator[tuple[Callable[[Progress], None], Callable[[str], None]]]:
    """Yields the function that moves the bar, and one that prints a line above it."""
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
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.TextColumn("{task.fields[state]}", markup=False),
        bars.TimeElapsedColumn(),
        console=console,
        refresh_per_second=4,
        disable=not shown,
    )
    task = bar.add_task(label, total=1, state="starting the actors")
    is_live, tenths = console.is_terminal or console.is_jupyter, 0

    def move(progress: Progress) -> None:
        nonlocal tenths
        done = max(
            progress.rounds / (job.rounds or math.inf),
            progress.seconds / (job.duration or math.inf),
        )
        if progress.personalized is not None:
            done = progress.personalized
        bar.update(task, completed=done, state=_state(job, progress))
        if not is_live and tenths != int(done * 10) and 0 < int(done * 10) < 10:
            tenths = int(done * 10)
            console.print(f"{label} {done:4.0%} {_state(job, progress)}")

    with bar:
        yield move, console.print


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
