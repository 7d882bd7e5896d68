"""An exception in a user's code, told with that code's own lines and none of raysim's."""

import functools
import sys
import sysconfig
import traceback
from importlib import metadata
from pathlib import Path

from raysim.job.user_code.sources import PREFIX

_MOST_FRAMES = 12
_NOT_USERS = (
    "<frozen",
    f"{Path(__file__).parents[2]}/",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
)


def is_users(error: BaseException) -> bool:
    return bool(_users_frames(error))


def is_users_file(file: str) -> bool:
    if is_on_every_path(file) or "site-packages" in file or "dist-packages" in file:
        return False
    path = Path(file).absolute()
    folders = (Path(entry).absolute() for entry in sys.path)
    is_installed = any(path in _installed_in(each) for each in folders if path.is_relative_to(each))
    return not (is_installed or file.endswith((".pyx", ".pxi")))


def is_on_every_path(file: str) -> bool:
    """Whether it is raysim's or this interpreter's, so that a new process finds it too."""
    return file.startswith(_NOT_USERS)


def described(error: BaseException) -> str:
    """One line that says what and where, and then the traceback."""
    said, frames = f"{type(error).__name__}: {error}", _users_frames(error)[-_MOST_FRAMES:]
    if not frames:
        return said
    lines = "".join(traceback.StackSummary.from_list(frames).format()).rstrip()
    return f"{said} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})\n{lines}"


def parted(description: str) -> tuple[str, str | None]:
    """What `described` said, and apart from it the traceback."""
    said, _, frames = description.partition("\n  File ")
    return said, f"  File {frames}" if frames else None


@functools.cache
def _installed_in(folder: Path) -> set[Path]:
    """The files that `pip install --target` put there. A project's own egg-info has no RECORD."""
    found = metadata.distributions(path=[str(folder)])
    return {
        folder / file for each in found if each.read_text("RECORD") for file in each.files or ()
    }


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [
        traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if str(frame.f_globals.get("__name__")).startswith(PREFIX)
        or is_users_file(frame.f_code.co_filename)
    ]
