"""The files of a text: those of `data.path`, or the plays in Karpathy's char-rnn."""

from pathlib import Path

from raysim.data.files import check_total_size, files_of
from raysim.data.sources.download import Mirror, download
from raysim.data.text.speeches import MAX_BYTES

PLAYS = "input.txt"
MIRROR = Mirror(
    "https://raw.githubusercontent.com/karpathy/char-rnn/"
    "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/",
    ("sha256:86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",),
)


def text_files(path: str | None) -> list[Path]:
    files = files_of(path, [".txt"]) if path else [download("shakespeare", MIRROR, [PLAYS]) / PLAYS]
    check_total_size(files, MAX_BYTES)
    return files
