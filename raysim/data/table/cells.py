"""One column of all the files, as numbers or as levels, with its missing cells."""

import calendar
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysim.data.files import in_natural_order
from raysim.data.table.parts import Part, Parts
from raysim.tabular.grid import Column, flags, folded, is_empty, is_text, unpunctuated
from raysim.tabular.numbers import Decimal, parse
from raysim.util.arrays import Bools, Floats, Ints
from raysim.util.errors import InputError, some_of

# Among numbers these can only be gaps. Among words, NA may be North America.
USUAL_GAPS = ("?", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n")
_TRUTHS = ("true", "false", "yes", "no")
_MONTHS = "|".join(f"{name[:3]}|{name}" for name in calendar.month_name[1:])


@dataclass(frozen=True)
class Cells:
    name: str
    numbers: Floats  # [rows]; NaN for a word or a gap
    words: Bools  # [rows]
    marked: Bools  # [rows]: empty, or listed in data.missing

    @property
    def has_words(self) -> bool:
        return bool(self.words.any())


@dataclass(frozen=True)
class Levels:
    name: str
    codes: Ints  # [rows], into `names`; -1 for a gap
    names: list[str]

    def of(self, rows: Bools) -> "Levels":
        """The same column for some rows, with only the levels that those have."""
        codes = self.codes[rows]
        used = np.flatnonzero(np.bincount(codes + 1)[1:])
        renumbered = np.full(len(self.names) + 1, -1)
        renumbered[used] = np.arange(len(used))
        return Levels(self.name, renumbered[codes], [self.names[at] for at in used])


def read_cells(parts: Parts, name: str) -> Cells:
    markers = [marker.strip().lower() for marker in parts.keys.missing or []]
    numbers, words, marked, unclear = map(
        np.concatenate,
        zip(*(_cells(part, folded(name), markers) for part in parts.each), strict=True),
    )
    if unclear.any():
        row = np.argmax(unclear)
        raise parts.problem(
            row,
            f"{name} is {parts.text(name)[row].as_py()}, which may have a decimal mark or a "
            'thousands separator. Set data.decimal to "." or ",".',
        )
    too_large = np.abs(numbers) > np.finfo(np.float32).max
    if too_large.any():
        row = np.argmax(too_large)
        cell = parts.text(name)[row].as_py()
        raise parts.problem(row, f"{name} is {cell}, which is too large. List it in data.missing.")
    return Cells(name, numbers, words, marked)


def _cells(part: Part, name: str, markers: list[str]) -> tuple[Floats, Bools, Bools, Bools]:
    column = part.columns[name]
    marked = is_empty(column)
    if is_text(column) and markers:
        marked = marked | _is_among(column, markers)
    numbers, unclear = parse(pc.if_else(marked, None, column), part.decimal)
    if markers:
        # -9 marks -9.0 too.
        codes, _ = parse(pa.array(markers, pa.large_string()), Decimal("."))
        marked = marked | np.isin(numbers, codes)
        numbers[marked] = np.nan
    words = np.isnan(numbers) & ~marked
    if words.any():
        words &= ~_is_among(column, list(USUAL_GAPS))
    return numbers, words, marked, unclear


def _is_among(column: Column, lowercase: list[str]) -> Bools:
    return flags(pc.is_in(pc.utf8_lower(column), pa.array(lowercase, pa.large_string())))


def refuse_mixed(parts: Parts, cells: Cells, remedy: str) -> None:
    """Refuse a mix of words and numbers, so that a stray word cannot make a column categories."""
    numbers = ~np.isnan(cells.numbers)
    if cells.has_words and numbers.any():
        mostly_words = cells.words.sum() > numbers.sum()
        row = np.argmax(numbers if mostly_words else cells.words)
        raise parts.problem(
            row,
            f"{cells.name} is {parts.text(cells.name)[row].as_py()[:80]!r}, among "
            f"{'words' if mostly_words else 'numbers'}. Correct it, list it in data.missing, "
            f"or {remedy}.",
        )


def levels_of(parts: Parts, cells: Cells) -> Levels:
    """A column as categories. Numbers go by value, so 1.0 is 1, and words go as written."""
    if not cells.has_words:
        known = ~np.isnan(cells.numbers)
        values, found = np.unique(cells.numbers[known] + 0.0, return_inverse=True)
        codes = np.full(parts.rows, -1)
        codes[known] = found
        return Levels(cells.name, codes, [f"{value:.15g}" for value in values])
    text, is_completed = parts.text(cells.name), folded(cells.name) in parts.completed
    doubtful = np.isnan(cells.numbers) & ~cells.words & ~cells.marked
    if doubtful.any() and parts.keys.missing is None and not is_completed:
        row = np.argmax(doubtful)
        cell = text[row].as_py()
        raise parts.problem(
            row,
            f"{cells.name} is {cell!r}, which may be a real value or a missing one. Set "
            f"data.missing = [{cell!r}] if it is missing, or data.missing = [] if it is real.",
        )
    text = pc.if_else(_is_among(text, list(_TRUTHS)), pc.utf8_lower(text), text)
    if is_completed:
        text = _as_first_spelt(text)
    return named_levels(parts, cells.name, pc.if_else(cells.marked, None, text))


def _as_first_spelt(text: Column) -> Column:
    encoded, firsts = text.dictionary_encode(), dict[str, str]()
    names = [firsts.setdefault(folded(name), name) for name in encoded.dictionary.to_pylist()]
    return pa.array(names, text.type).take(encoded.indices)


def named_levels(parts: Parts, name: str, text: Column) -> Levels:
    """Text as categories. Names that look like one name are refused, unless the job says."""
    encoded = text.dictionary_encode()
    names: list[str] = encoded.dictionary.to_pylist()
    codes = pc.fill_null(encoded.indices, -1).to_numpy()
    spelling = parts.keys.spelling
    alike: dict[str, list[int]] = {}
    for code, written in enumerate(names):
        key = folded(written) if spelling == "keep" else unpunctuated(written)
        alike.setdefault(key, []).append(code)
    if merged := [group for group in alike.values() if len(group) > 1]:
        if spelling != "merge":
            raise _misspelt(parts, Levels(name, codes, names), *merged[0][:2])
        said = some_of([" with ".join(repr(names[at]) for at in group) for group in merged])
        parts.notes.append(f"Merged in {name}: {said}.")
    groups = {min((names[at] for at in group), key=len): group for group in alike.values()}
    levels = sorted(groups, key=lambda level: in_natural_order(folded(level)))
    renumbered = np.full(len(names) + 1, -1)
    for number, level in enumerate(levels):
        renumbered[groups[level]] = number
    return Levels(name, renumbered[codes], levels)


def _misspelt(parts: Parts, column: Levels, earlier: int, later: int) -> InputError:
    first, written = column.names[earlier], column.names[later]
    may_differ = folded(first) != folded(written)
    return parts.problem(
        np.argmax(column.codes == later),
        f"{column.name} {written!r} is {first!r} in "
        f"{parts.place(np.argmax(column.codes == earlier))}. Spell them alike, or set "
        + (
            'data.spelling = "merge". If they do differ, set it to "keep".'
            if may_differ
            else 'data.spelling = "merge".'
        ),
    )


def are_amounts(words: Column) -> bool:
    """Whether all look like 12%, $5 or dates. A number with its label, as in 0_no, does not."""

    def match(pattern: str) -> Bools:
        return flags(pc.match_substring_regex(words, pattern, ignore_case=True))

    is_code = match(r"^\d+(_|\s*[-:.)=]\s*)\pL") & ~match(rf"^\d+[-._ ]+({_MONTHS})\b")
    return bool((match(r"^[-+(<>$€£¥ ']*\d") & ~is_code).all())
