"""A virtual environment for each peer, since their pins differ from raysim's."""

import subprocess
import sys
import venv
from pathlib import Path

REQUIREMENTS = Path(__file__).resolve().parent / "requirements"


def python(contestant: str, folder: Path) -> Path:
    """The contestant's interpreter. A peer's is built if it is missing or its pins have changed."""
    peer = contestant.partition("-")[0]  # pfl-unfused runs in pfl's environment.
    pins = REQUIREMENTS / f"{peer}.txt"
    if not pins.exists():
        return Path(sys.executable)
    home = folder.resolve() / peer
    interpreter, installed = home / "bin/python", home / "installed.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"Installing {peer} into {home}; this takes a few minutes.", file=sys.stderr)
        venv.create(home, with_pip=True, symlinks=True)
        if subprocess.call([interpreter, "-m", "pip", "install", "--quiet", "-r", pins]):
            sys.exit(f"pip could not install {pins}.")
        installed.write_text(pins.read_text())
    return interpreter
