"""Let a function that takes a folder take an address such as s3://bucket/folder too."""

import atexit
import contextlib
import functools
import inspect
import shlex
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from raysim.report.terminal.console import console, printable
from raysim.results.folder import CHECKPOINT
from raysim.results.locks import sole_caller
from raysim.results.mirror import Mirror, TakenOver, download
from raysim.util.errors import InputError, MachineError
from raysim.util.stores import Store, is_mangled_url, is_url, last_name, reading

SEND_SECONDS = 5.0  # between one look for changed files and the next
PATIENCE_SECONDS = 60.0  # for a store that is down when the work has ended

P = ParamSpec("P")
R = TypeVar("R")
Opener = Callable[[str], contextlib.AbstractContextManager[Path]]


def takes_address(argument: str, opener: Opener) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """If this argument is an address, the function is given the folder that `opener` makes."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                bound = inspect.signature(function).bind(*args, **kwargs)
            except TypeError:
                return function(*args, **kwargs)  # Python's own message names the function.
            url: Any = bound.arguments.get(argument)
            if is_mangled_url(url):
                raise InputError(
                    f"{url}: looks like an address. Write it with ://, and from Python give it as "
                    "text, since a Path drops one of the slashes."
                )
            if not is_url(url):
                return function(*args, **kwargs)
            with opener(url) as folder:
                bound.arguments[argument] = folder
                return function(*bound.args, **bound.kwargs)

        return call

    return decorate


@contextlib.contextmanager
def downloaded(url: str) -> Iterator[Path]:
    """A copy without checkpoints, which lasts until the process ends, as tables are read lazily."""
    scratch = tempfile.mkdtemp(prefix="raysim-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    folder = Path(scratch, last_name(url))
    with reading(url):
        store = Store.at(url)
        names = [name for name in store.files() if CHECKPOINT not in name.split("/")[:-1]]
        if not any(name.endswith(".json") and "/" not in name for name in names):
            raise InputError(f"{url}: holds no results of raysim's.")
        download(store, names, folder)
    with _naming(url, folder):
        yield folder


@contextlib.contextmanager
def mirrored(url: str) -> Iterator[Path]:
    """A folder that starts as the store's, and whose changes are sent until the block ends."""
    with contextlib.ExitStack() as stack:
        with reading(url):
            mirror = Mirror(url)
            mirror.home.mkdir(parents=True, exist_ok=True)
            with _naming(url, mirror.home):
                stack.enter_context(sole_caller(mirror.home))
            if kept := mirror.fetch():
                _say(f"This machine's copy had files that {url} lacks. They are now in {kept}")
        stack.enter_context(_sending(mirror))
        stack.enter_context(_naming(url, mirror.folder))
        yield mirror.folder


@contextlib.contextmanager
def _sending(mirror: Mirror) -> Iterator[None]:
    ended = threading.Event()
    sender = threading.Thread(target=_keep_sending, args=(mirror, ended), daemon=True)
    sender.start()
    try:
        yield
    finally:
        ended.set()
        sender.join()
        _send_the_rest(mirror)


def _keep_sending(mirror: Mirror, ended: threading.Event) -> None:
    is_down = False
    while not ended.wait(SEND_SECONDS):
        try:
            mirror.send()
            if is_down:
                _say(f"{mirror.url} is up to date again.")
            is_down = False
        except TakenOver as error:
            _say(str(error))
            return
        except OSError as error:
            # A file that went while it was being listed is no fault of the store's.
            is_local = str(error.filename).startswith(str(mirror.folder))
            if not (is_down or is_local):
                _say(f"{mirror.url} cannot be written to, so the results wait here: {error}")
                is_down = True


def _send_the_rest(mirror: Mirror) -> None:
    until = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            mirror.finish()
            return
        except OSError as error:
            if time.monotonic() >= until:
                raise MachineError(
                    f"{mirror.url}: cannot be written to: {error}. The results are safe in "
                    f"{mirror.folder}. The next command on this machine that writes to that "
                    f"address sends them, such as: raysim resume {shlex.quote(mirror.url)}"
                ) from error
        time.sleep(1)


@contextlib.contextmanager
def _naming(url: str, folder: Path) -> Iterator[None]:
    """Have errors speak of the address, and not of its copy."""

    def renamed(text: Any) -> Any:
        return text.replace(str(folder), url.rstrip("/")) if isinstance(text, str) else text

    try:
        yield
    except BaseException as error:
        error.args = tuple(map(renamed, error.args))
        error.__notes__ = [*map(renamed, getattr(error, "__notes__", []))]
        raise


def _say(line: str) -> None:
    console(stderr=True).print(printable(line))
