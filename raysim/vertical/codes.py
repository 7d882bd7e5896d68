"""Categories that are written as whole numbers, which each program exports in its own way."""

import re

from raysim.tabular.grid import folded

# It fits a float. Three zeros after a mark may be thousands, so they are part of the text.
_CODE = re.compile(r"(0|-?[1-9]\d{0,14})([.,](?!000$)0*)?", re.ASCII)


def code_in(cell: str) -> str | None:
    """The whole number that a level stands for: 7 for 7, 7.0 and 7,00; none for 07 or 7.5."""
    found = _CODE.fullmatch(cell)
    return found[1] if found else None


def as_compared(cell: str) -> str:
    return code_in(cell) or folded(cell)
