"""The job's `tracking`: a callback that keeps each tracker level with the rounds table.

The folder is the record, so a tracker that fails or falls behind is brought up to date from it.
"""

import contextlib
import pkgutil
from collections.abc import Iterable, Iterator
from typing import Self

from raysim.engine.messages import Callback, Row
from raysim.experiment.trackers.tracker import Description, Metrics, Tracker, numbers_in
from raysim.job.load import read_toml
from raysim.report.terminal.console import console, printable
from raysim.results.folder import JOB, RunFolder
from raysim.util.errors import InputError, how_to_install

# By the name of the extra that each needs.
_CLASSES = {"tensorboard": "TensorBoard", "mlflow": "MLflow", "wandb": "WandB"}
_OF_SEGMENTS = ["fair_share", "influence", "test_loss", "test_accuracy", "personal_accuracy"]


def check_installed(names: Iterable[str]) -> None:
    for name in dict.fromkeys(names):
        try:
            _class_of(name)
        except Exception as error:  # Under the wrong protobuf it is no ImportError.
            raise InputError(
                f'tracking: "{name}" cannot be imported ({_said(error)}). {how_to_install(name)}.'
            ) from None


def _class_of(name: str) -> type[Tracker]:
    found: type[Tracker] = pkgutil.resolve_name(f"{__package__}.{name}:{_CLASSES[name]}")
    return found


class Tracking:
    """All of one run's trackers. No failure of theirs ends the run."""

    def __init__(self, folder: RunFolder, names: Iterable[str] | None) -> None:
        self._feeds = [_Feed(folder, name) for name in dict.fromkeys(names or ())]

    @classmethod
    def unfinished(cls, folder: RunFolder) -> Self:
        """Those that were not sent all of a finished run."""
        had, names = folder.info.get("tracking", {}), read_toml(folder.path / JOB).get("tracking")
        behind = [name for name in names or () if not had.get(name, {}).get("up_to_date")]
        check_installed(behind)
        return cls(folder, behind)

    def start(self) -> None:
        for feed in self._feeds:
            feed.open()

    def after(self, callback: Callback | None) -> Callback | None:
        """The user's callbacks, and then the trackers."""

        def both(row: Row) -> bool:
            if callback and callback(row):
                return True  # The round is yet to be evaluated, so `finish` sends it.
            for feed in self._feeds:
                feed.log(row)
            return False

        return both if self._feeds else callback

    def finish(self) -> None:
        """Once run.json says how the run ended."""
        for feed in self._feeds:
            feed.finish()


class _Feed:
    """One tracker, and how far it has come."""

    def __init__(self, folder: RunFolder, name: str) -> None:
        self._folder, self._name = folder, name
        self._tracker: Tracker | None = None
        self._rounds, self._has_warned = 0, False
        self._lead = f'The tracker "{name}" failed'

    def open(self) -> None:
        with self._guarded():
            had = self._folder.info.get("tracking", {}).get(self._name, {})
            self._record(up_to_date=False)
            self._tracker = _class_of(self._name)(Description.of(self._folder), had.get("id"))
            self._rounds = self._tracker.rounds
            self._record(id=self._tracker.id)

    def log(self, row: Row) -> None:
        with self._guarded():
            if self._tracker and row["round"] > self._rounds + 1:
                self._catch_up(self._tracker, before=row["round"])
            if self._tracker:
                self._send(self._tracker, row)

    def finish(self) -> None:
        """One that has failed is tried again, unless the user is waiting for the run to stop."""
        status = self._folder.info["status"]
        if not self._tracker and status == "finished":
            self.open()
        with self._guarded():
            if tracker := self._tracker:
                self._catch_up(tracker)
                final = self._final() if status == "finished" else {}
                tracker.close(status, self._rounds, final)
                self._note(None)
                self._record(up_to_date=True)

    def _send(self, tracker: Tracker, row: Row) -> None:
        # After a fault or a resume, the rounds since the last checkpoint are played again.
        if row["round"] > self._rounds:
            tracker.log(row["round"], numbers_in(row))
            self._rounds = row["round"]

    def _catch_up(self, tracker: Tracker, before: float = float("inf")) -> None:
        from raysim.results.run import RunTables

        rounds = RunTables(self._folder.path).rounds
        missed = rounds[rounds["round"].between(self._rounds, before, inclusive="neither")]
        for row in missed.to_dict("records"):
            self._send(tracker, {str(name): value for name, value in row.items()})

    def _final(self) -> Metrics:
        from raysim.audit.run import Run

        run = Run(self._folder.path)
        final = numbers_in(run.summary.to_dict(), "final/")
        for segment, row in run.audit.set_index("segment").filter(_OF_SEGMENTS).iterrows():
            final |= numbers_in(row.to_dict(), f"final/segments.{segment}.")
        return final

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            tracker, self._tracker = self._tracker, None
            note = (
                f"{self._lead} ({_said(error)}). The run's folder has every round, and "
                "raysim resume sends what the tracker lacks."
            )
            if not self._has_warned:
                self._has_warned = True
                console(stderr=True).print(printable(note))
            with contextlib.suppress(OSError):  # A full disk may be the cause.
                self._note(note)
            with contextlib.suppress(Exception):  # The first fault is the one to tell.
                if tracker:
                    tracker.close("failed", self._rounds, {})

    def _note(self, note: str | None) -> None:
        """In place of any earlier one about this tracker."""
        others = [each for each in self._folder.info["notes"] if not each.startswith(self._lead)]
        self._folder.update(notes=[*others, note] if note else others)

    def _record(self, **facts: str | bool) -> None:
        had = self._folder.info.get("tracking", {})
        self._folder.update(tracking=had | {self._name: had.get(self._name, {}) | facts})


def _said(error: Exception) -> str:
    first, *_ = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {first}"
