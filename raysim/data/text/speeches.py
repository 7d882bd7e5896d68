"""Who says what in a play or a transcript: blocks parted by blank lines, each headed `Speaker:`."""

import re
import unicodedata
from pathlib import Path

from raysim.tabular.text import read_text
from raysim.util.errors import InputError

MAX_BYTES = 128 * 2**20  # of all the files together
_ALONE = re.compile(r"([^:]{1,80}?) ?:()")
# With words after it a name must look like one, or any sentence with a colon would be a speaker.
_INLINE = re.compile(r"([^:;,!? ]+(?: [^:;,!? ]+){0,4}) ?: (.+)")
_DIRECTION = re.compile(r"\[[^\]]*\]|\([^)]*\)")
# What a word processor makes of typed punctuation, and marks that cannot be seen.
_TYPED = {
    "[\u2018\u2019\u201a\u02bc]": "'",
    "[\u201c\u201d\u201e]": '"',
    "\u2014": "--",
    "[\u2010\u2013\u2212]": "-",
    "[\u00ad\u200b\u200e\u200f\u2060\ufeff]": "",
}

Block = tuple[int, list[str]]  # the number of its first line, and its lines


def read_speeches(files: list[Path]) -> tuple[dict[str, str], tuple[str, ...]]:
    """All of each speaker's lines, in the order of the files, and notes on what was left out."""
    lines: dict[str, list[str]] = {}
    skipped = []
    for file in files:
        speeches, others = _speeches(file)
        for speaker, spoken in speeches:
            lines.setdefault(speaker, []).extend(spoken)
        skipped += [f"line {number:,} of {file.name}" for number in others]
    notes = []
    if skipped:
        notes.append(
            f"Titles and stage directions left out: {len(skipped):,}, the first at {skipped[0]}."
        )
    return {speaker: "\n".join(spoken) for speaker, spoken in lines.items()}, tuple(notes)


def _speeches(file: Path) -> tuple[list[tuple[str, list[str]]], list[int]]:
    """Each block's speaker and lines, and where the blocks that nobody speaks begin."""
    blocks = _blocks(read_text(file, MAX_BYTES))
    speakers = {head[1] for _, lines in blocks if (head := _head(lines[0]))}
    speeches: list[tuple[str, list[str]]] = []
    others = []
    for number, lines in blocks:
        if _DIRECTION.fullmatch(" ".join(lines)):
            others.append(number)
            continue
        if not speeches and (title := _title_length(lines)):
            others.append(number)
            number, lines = number + title, lines[title:]
            if not lines:
                continue
        if not (head := _head(lines[0])):
            raise InputError(
                f"{file}: line {number:,}: {lines[0][:60]!r} follows a blank line and names no "
                'speaker. Head it "Speaker:", join it to the speech above, or put it in [brackets].'
            )
        _refuse_second_speaker(file, (number, lines), speakers)
        speeches.append((head[1], [head[2], *lines[1:]] if head[2] else lines[1:]))
    if not speeches:
        raise InputError(
            f"{file}: names no speaker. Split it into blocks by blank lines, each headed "
            '"Speaker:".'
        )
    return speeches, others


def _blocks(text: str) -> list[Block]:
    text = unicodedata.normalize("NFKC", text)
    for fancy, plain in _TYPED.items():
        text = text if text.isascii() else re.sub(fancy, plain, text)
    blocks: list[Block] = []
    previous = ""
    for number, raw in enumerate(text.split("\n"), 1):
        if line := " ".join(raw.split()):
            if not previous:
                blocks.append((number, []))
            blocks[-1][1].append(line)
        previous = line
    return blocks


def _head(line: str) -> re.Match[str] | None:
    return _ALONE.fullmatch(line) or _INLINE.fullmatch(line)


def _title_length(lines: list[str]) -> int:
    return next((at for at, line in enumerate(lines) if _head(line)), len(lines))


def _refuse_second_speaker(file: Path, block: Block, speakers: set[str]) -> None:
    """Refuse a missing blank line, which would give one speaker's words to another."""
    first, lines = block
    inline = bool(_INLINE.fullmatch(lines[0]))
    all_turns = inline and all(map(_INLINE.fullmatch, lines))
    seen = set()
    for number, line in enumerate(lines[1:], first + 1):
        head = _head(line) if inline or line.endswith(":") else None
        if head and (all_turns or head[1] in speakers or (head[1] in seen and " " not in head[1])):
            raise InputError(
                f"{file}: line {number:,}: {line[:60]!r} looks like a new speech, with no blank "
                "line above it. Add one, or join the line to the one above."
            )
        seen.add(head[1] if head else "")
