"""Text files as people save them: with a BOM, as UTF-16, or in the Windows code page."""

import gzip
import io
import json
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path

from bs4.dammit import UnicodeDammit

from raysim.util.errors import InputError

# It warns that characters were replaced when a file is merely empty.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())

PIECE = 2**24  # characters of a large file that are read at a time
_MOST_QUOTED_LINES = 1000


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > limit
            raw = b"" if too_large else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if too_large or len(raw) > limit:
        raise InputError(f"{path}: is past the limit of {limit / 2**20:,.0f} MiB.")
    return raw


def read_text(path: Path, limit: int) -> str:
    """The file's text, with `\\n` for every line end."""
    return _decoded(path, read_bytes(path, limit))


def text_pieces(path: Path) -> Iterator[str]:
    """The same in pieces of whole lines, for a file of any size. A `.gz` file is unpacked."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as raw:
            head = raw.read(PIECE + 1)
            if len(head) <= PIECE:
                yield _decoded(path, head)
                return
            raw.seek(0)
            with io.TextIOWrapper(raw, json.detect_encoding(head)) as file:
                while lines := file.read(PIECE):
                    yield _with_whole_cells(lines + file.readline(PIECE), file)
    except UnicodeDecodeError:
        raise InputError(f"{path}: is large, and is not UTF-8. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {cause}.") from None


def _with_whole_cells(lines: str, file: io.TextIOBase) -> str:
    """With the rest of a quoted cell that spans lines."""
    quotes, more = lines.count('"'), list[str]()
    while quotes % 2 and len(more) < _MOST_QUOTED_LINES:
        more.append(file.readline(PIECE))
        quotes += more[-1].count('"')
    return "".join([lines, *more])


def _decoded(path: Path, raw: bytes) -> str:
    # The first that decodes every byte is taken. Latin-1 always does, so the library never gets
    # as far as guessing. A file that needs Latin-1, or that belies its UTF-16 BOM, is refused.
    decoded = UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "cp1252", "latin-1"])
    text, used = decoded.unicode_markup or "", str(decoded.original_encoding)
    fits_bom = decoded.detector.sniffed_encoding in (None, "utf-8", used)
    if "\0" in text or not fits_bom or not used.startswith(("utf-8", "utf-16", "cp1252")):
        raise InputError(f"{path}: is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
