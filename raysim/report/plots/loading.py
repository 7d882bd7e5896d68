"""Load matplotlib without writing to the user's home."""

import importlib
import os
import sys
import tempfile
from pathlib import Path


def load_matplotlib() -> None:
    """It caches fonts there. Unless the user has such a cache, use the temporary folder."""
    if sys.platform == "win32" or "matplotlib" in sys.modules or "MPLCONFIGDIR" in os.environ:
        return
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (no error where there is no home)
    usual = (home / ".cache/matplotlib", home / ".config/matplotlib", home / ".matplotlib")
    ours = Path(tempfile.gettempdir(), f"matplotlib-raysim-{os.getuid()}")
    try:
        if any(folder.exists() for folder in usual):
            return
        ours.mkdir(mode=0o700, exist_ok=True)
        if ours.lstat().st_uid != os.getuid():
            return
    except OSError:
        return
    os.environ["MPLCONFIGDIR"] = str(ours)
    try:
        importlib.import_module("matplotlib.figure")
    finally:
        del os.environ["MPLCONFIGDIR"]
