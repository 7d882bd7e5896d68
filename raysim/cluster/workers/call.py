"""A call that any worker can make, and what its function is given there."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysim.engine.messages import Callback
from raysim.results.progress import Progress

if TYPE_CHECKING:
    from raysim.cluster.actors.heartbeat import StopSignal


def _ignore(_: Any) -> None:
    pass


@dataclass(frozen=True, eq=False)
class Call:
    """`function(context, *arguments)`. If its worker is lost, it is made again on another."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    folder: Path | None = None  # on the caller's node, for the function to read and write
    # These four are called in the caller, on the thread that waits for the workers.
    callback: Callback | None = None
    started: Callable[[dict[str, Any]], None] = _ignore  # with where its worker runs
    progress: Callable[[Progress], None] = _ignore
    lost: Callable[[str], None] = _ignore
    reads_weights: bool = True  # If not, a worker on another node is sent no safetensors files.


@dataclass(frozen=True)
class Context:
    """The worker's side of a call."""

    folder: Path  # the call's own, or on another node a copy of it
    stop: "StopSignal"
    progress: Callable[[Progress], None]
    callback: Callback | None


@dataclass(frozen=True)
class Answer:
    value: Any = None
    error: BaseException | None = None
