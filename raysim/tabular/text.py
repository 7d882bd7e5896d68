"""Text files as people save them: with a BOM, as UTF-16, or in the Windows code page."""

import json
import logging
from pathlib import Path

from bs4.dammit import UnicodeDammit

from raysim.util.errors import InputError

# It warns that characters were replaced when a file is merely empty.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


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
    raw = read_bytes(path, limit)
    # The first that decodes every byte is taken. Latin-1 always does, so the library never gets
    # as far as guessing. A file that needs Latin-1, or that belies its UTF-16 BOM, is refused.
    decoded = UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "cp1252", "latin-1"])
    text, used = decoded.unicode_markup or "", str(decoded.original_encoding)
    fits_bom = decoded.detector.sniffed_encoding in (None, "utf-8", used)
    if "\0" in text or not fits_bom or not used.startswith(("utf-8", "utf-16", "cp1252")):
        raise InputError(f"{path}: is not a text file. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
