"""The worker actor: it makes one call at a time, with no other actor's help."""

import contextlib
import gc
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from raysim.cluster.actors.heartbeat import Heartbeat, StopSignal
from raysim.cluster.actors.mailbox import Mailbox
from raysim.cluster.actors.process import location, set_up_process
from raysim.cluster.workers.call import Answer, Context
from raysim.cluster.workers.mirror import Changes, Mirror
from raysim.engine.messages import Row, Stopped
from raysim.job.user_code.tracebacks import described, is_users
from raysim.results.progress import Progress
from raysim.util.errors import InputError, RunError

_NOT_YET_SECONDS = 0.01


class WorkerActor:
    """All but `where` and `call` are called on other threads, while `call` is at work."""

    def __init__(self, threads: int | None) -> None:
        """With no `threads` it will not train, and torch is not loaded."""
        gc.set_threshold(200_000)  # Imports make millions of objects, and none is garbage.
        if threads:
            set_up_process(threads)
        self._begin(0)
        self._progress: Progress | None = None
        self._mirror: Mirror | None = None
        self._mirroring = threading.Lock()

    def where(self) -> dict[str, Any]:
        return location()

    def call(
        self,
        number: int,
        work: tuple[Callable[..., Any], tuple[Any, ...]],
        folder: Path | Changes,
        has_callback: bool,
    ) -> tuple[Answer, Changes]:
        """`folder` is a path on this node, or else its files. Their last changes come back."""
        function, arguments = work
        stop, mailbox = self._begin(number)
        with self._opened(folder) as path:
            callback = mailbox.ask if has_callback else None
            try:
                answer = Answer(function(Context(path, stop, self._show, callback), *arguments))
            except Exception as error:
                answer = Answer(error=_sendable(error))
            self._progress = None
            return answer, self.changes(last=True)

    def changes(self, last: bool = False) -> Changes:
        with self._mirroring:
            changes = self._mirror.changes() if self._mirror else Changes()
            self._mirror = None if last else self._mirror
            return changes

    def exchange(self, number: int, answer: bool | None) -> Row | None:
        current, _, mailbox = self._current
        if number == current:
            return mailbox.exchange(answer)
        time.sleep(_NOT_YET_SECONDS)
        return None

    def heartbeat(self) -> Heartbeat:
        return self._current[1].heartbeat(self._progress)

    def halt(self, number: int) -> None:
        current, stop, _ = self._current
        if number == current:
            stop.set()

    def _begin(self, number: int) -> tuple[StopSignal, Mailbox]:
        """Messages name their call, as one can come before that has begun or after its end."""
        stop = StopSignal()
        self._current: tuple[int, StopSignal, Mailbox] = number, stop, Mailbox(stop)
        return self._current[1:]

    def _show(self, progress: Progress) -> None:
        self._progress = progress
        if self._current[1].is_set():
            raise Stopped

    @contextlib.contextmanager
    def _opened(self, folder: Path | Changes) -> Iterator[Path]:
        if isinstance(folder, Path):
            yield folder
            return
        with tempfile.TemporaryDirectory(prefix="raysim-worker-") as scratch:
            folder.apply(Path(scratch))
            self._mirror = Mirror(Path(scratch))
            self._mirror.take_as_sent()
            yield Path(scratch)


def _sendable(error: BaseException) -> BaseException:
    """A traceback does not survive pickling, and the class of a user's error might not."""
    if isinstance(error, InputError | RunError | Stopped):
        return error
    if is_users(error):
        return RunError(described(error))
    if isinstance(error, OSError):
        return error
    return RunError("".join(traceback.format_exception(error)).rstrip())
