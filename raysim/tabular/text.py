"""Text files as people save them: with a BOM, as UTF-16, or in the Windows code page."""

import codecs
from pathlib import Path

from raysim.util.errors import InputError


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
    for encoding in _encodings(raw):
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
    raise InputError(f"{path}: is not a text file. Save it as UTF-8.")


def _encodings(raw: bytes) -> tuple[str, ...]:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ("utf-16",)
    if raw[1:2] == b"\0" != raw[:1]:
        return ("utf-16-le",)
    if raw[:1] == b"\0" != raw[1:2]:
        return ("utf-16-be",)
    return ("utf-8-sig", "cp1252")
