"""The rounds of a joint run, from its start or a checkpoint to its finished folder."""

import contextlib
import math
import shlex
import time
from dataclasses import asdict, dataclass

from raysim.cluster.runtime.processes import signals_deferred
from raysim.experiment.joint.assessment import Assessment, assess
from raysim.fleet.ticks import SECOND
from raysim.joint import protocol
from raysim.joint.clock import VirtualClock
from raysim.joint.protocol import Matched
from raysim.joint.results import checkpoint
from raysim.joint.results.folder import MODELS, JointFolder
from raysim.joint.results.history import History, attendance_rows, round_rows, site_rows
from raysim.joint.results.tables import write_rows
from raysim.joint.sites.messages import Score
from raysim.joint.timeline import JointRoundLog, Timeline, learners
from raysim.report.terminal.console import printable
from raysim.report.terminal.progress import Bar, progress_bars
from raysim.results.progress import Progress
from raysim.schedule.waiting import End, Opening
from raysim.util.errors import DivergedError, InputError, RunError
from raysim.vertical.protocol import Sites


@dataclass
class Rounds:
    matched: Matched
    timeline: Timeline
    clock: VirtualClock
    sites: Sites | None  # A plan trains nothing.
    folder: JointFolder
    history: History

    def play(self, name: str, has_actors: bool, progress: bool) -> None:
        """However it ends, the folder says so and holds the rounds that were finished."""
        job = self.matched.job
        try:
            with signals_deferred():
                self.folder.begin(
                    job,
                    name=name,
                    trained=self.sites is not None,
                    actors=len(job.sites) if has_actors else 0,
                    absent=job.round.absent,
                    **asdict(self.matched.enrolment),
                )
            with progress_bars(progress) as bars:
                bar = bars.add(self.timeline.as_segments, printable(name))
                self._finish(self._until_the_end(bar), bar)
        except KeyboardInterrupt as stop:
            self.folder.update(status="interrupted", notes=self.clock.notes())
            if self.sites:
                stop.add_note(f"To continue: raysim resume {shlex.quote(str(self.folder.path))}")
            raise
        except (RunError, InputError, OSError) as error:
            said = f"{self.folder.path}: {error}" if isinstance(error, OSError) else str(error)
            with contextlib.suppress(OSError):
                self.folder.update(status="failed", error=said)
                self._write_tables(Assessment())
            if isinstance(error, RunError):
                raise
            raise RunError(said) from error

    def _until_the_end(self, bar: Bar) -> End:
        history, saved_at, shown = self.history, time.monotonic(), Progress()
        try:
            while isinstance(opening := self.timeline.following(history.last), Opening):
                log = self._round(opening)
                score = history.scores.get(log.number, Score(shown.test_loss, shown.test_accuracy))
                bar.move(
                    shown := Progress(log.number, log.end / SECOND, score.loss, score.accuracy)
                )
                if time.monotonic() - saved_at >= self.matched.job.checkpoint_every:
                    self._save()
                    saved_at = time.monotonic()
        except KeyboardInterrupt:
            self._save()
            raise
        self._save()
        return opening

    def _round(self, opening: Opening) -> JointRoundLog:
        last = self.history.last
        self.clock.idle(opening.start - (last.end if last else 0))
        log = self.timeline.play(opening, last, self.clock.collect)
        self.clock.idle(log.length - log.closed)
        with signals_deferred():  # Ctrl-C finds every site either before its step or after it.
            if self.sites:
                self._train(self.sites, log)
            self.history.logs.append(log)
        return log

    def _train(self, sites: Sites, log: JointRoundLog) -> None:
        job, number = self.matched.job, log.number
        if names := learners(job, log.outcomes):
            outputs = self.clock.outputs(number, [name for name in names if name != job.label])
            loss = protocol.train_on_batch(job, sites, number, outputs).loss
            _check_finite(loss, number)
            self.history.train_losses[number] = loss
        if job.evaluate.every and number % job.evaluate.every == 0:
            self.history.scores[number] = protocol.on_test_people(job, sites, "score", None)

    def _save(self) -> None:
        job, path = self.matched.job, self.folder.path
        with signals_deferred():
            if sites := self.sites:
                checkpoint.save(path, job, sites, self.history)
                (path / MODELS).mkdir(exist_ok=True)
                files = {site: path / MODELS / f"{site}.safetensors" for site in job.sites}
                sites.open([sites.send(site, "write_model", files[site]) for site in files])
            self._write_tables(Assessment())

    def _finish(self, end: End, bar: Bar) -> None:
        found = Assessment()
        if self.sites and self.history.logs:
            final: Score = protocol.on_test_people(self.matched.job, self.sites, "score", None)
            _check_finite(final.loss, len(self.history.logs))
            logs, path = self.history.logs, self.folder.path
            found = assess(self.matched, self.sites, logs, final, path, bar.say)
        with signals_deferred():
            self._write_tables(found)
            write_rows(self.folder.path, "comparison", found.comparison)
            notes = self.timeline.notes + self.clock.notes() + found.notes
            self.folder.update(status="finished", ended_early=end.reason, notes=notes)

    def _write_tables(self, found: Assessment) -> None:
        matched, history, path = self.matched, self.history, self.folder.path
        write_rows(path, "rounds", round_rows(matched, history, found.final))
        write_rows(path, "attendance", attendance_rows(matched, history))
        counted = site_rows(matched, history)
        write_rows(path, "sites", (counted[site] | found.sites.get(site, {}) for site in counted))


def _check_finite(loss: float, number: int) -> None:
    if not math.isfinite(loss):
        raise DivergedError(f"The loss is not finite in round {number:,}. Lower training.lr.")
