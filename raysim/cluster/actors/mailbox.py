"""How the driver has the caller's callbacks see a round's row, and waits for their answer."""

import contextlib
import queue
import threading
import time

import ray
from ray.exceptions import RayError

from raysim.cluster.actors.remote import Actor, Ref
from raysim.engine.messages import Callback, Row, Stopped

_POLL_SECONDS = 0.2


class Mailbox:
    """The driver's side."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._rows, self._answers = queue.SimpleQueue[Row](), queue.SimpleQueue[bool]()

    def ask(self, row: Row) -> bool:
        """In the round: whether the run is to stop."""
        self._rows.put(row)
        while not self._stop.is_set():
            with contextlib.suppress(queue.Empty):
                return self._answers.get(timeout=_POLL_SECONDS)
        raise Stopped

    def exchange(self, answer: bool | None) -> Row | None:
        """From the caller, with its answer to the last row: the next, if one comes soon."""
        if answer is not None:
            self._answers.put(answer)
        with contextlib.suppress(queue.Empty):
            return self._rows.get(timeout=_POLL_SECONDS)
        return None


class Relay:
    """The caller's side."""

    def __init__(self, driver: Actor, callback: Callback | None) -> None:
        self._driver, self._callback = driver, callback
        self._call: Ref | None = self._exchange(None) if callback else None

    def wait(self, running: Ref, seconds: float) -> bool:
        """Answer rows for about so long. Returns whether the run has ended."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            ready = ray.wait([running, *filter(None, [self._call])], timeout=left)[0]
            if running in ready:
                return True
            if ready and self._callback:
                try:
                    row = ray.get(ready)[0]
                except RayError:  # The driver is lost, which its heartbeat will show.
                    self._call = None
                else:
                    self._call = self._exchange(self._callback(row) if row else None)
        return False

    def _exchange(self, answer: bool | None) -> Ref:
        return self._driver.exchange.options(concurrency_group="callbacks").remote(answer)
