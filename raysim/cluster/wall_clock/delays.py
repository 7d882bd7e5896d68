"""A client actor's side of the wall clock: train, wait, and stop when the round is over."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from raysim.engine.messages import Stopped
from raysim.job.checks.resolve import MAX_WALL_COHORT
from raysim.training.reply import Reply

# Clients train one after another, since threads of small steps only slow each other down. But one
# that needs longer than this goes on beside the next, so that it holds nobody up.
_TURN_SECONDS = 0.02

Training = Callable[[threading.Event], Reply]


@dataclass(frozen=True)
class _Round:
    number: int
    over: asyncio.Future[None]  # for those that wait
    stop: threading.Event = field(default_factory=threading.Event)  # for those that train


class Delays:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(2 * MAX_WALL_COHORT)
        self._turn = asyncio.Lock()
        self._latest: _Round | None = None

    async def play(self, number: int, train: Training, delay: float) -> tuple[Reply, float] | None:
        """The reply, once `delay` seconds have passed, and how long training really took.

        `None` if round `number` was cancelled first.
        """
        began, round_ = time.monotonic(), self._round(number)
        async with self._turn:
            if round_.over.done() or round_.number != number:
                return None
            training = asyncio.wrap_future(
                self._threads.submit(_unless_stopped, train, round_.stop)
            )
            await asyncio.wait([training], timeout=_TURN_SECONDS)
        either: list[asyncio.Future[object]] = [training, round_.over]  # type: ignore[list-item]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        took = time.monotonic() - began
        await asyncio.wait([round_.over], timeout=max(0, delay - took))
        reply = None if round_.over.done() else training.result()
        return (reply, took) if reply else None

    def cancel(self, number: int) -> None:
        round_ = self._round(number)
        if round_.number == number and not round_.over.done():
            round_.stop.set()
            round_.over.set_result(None)

    def _round(self, number: int) -> _Round:
        """The latest round that this actor has heard of. Calls can overtake one another."""
        if self._latest is None or self._latest.number < number:
            self._latest = _Round(number, asyncio.get_running_loop().create_future())
        return self._latest


def _unless_stopped(train: Training, stop: threading.Event) -> Reply | None:
    with contextlib.suppress(Stopped):
        return train(stop)
    return None
