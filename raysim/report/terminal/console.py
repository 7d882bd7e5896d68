"""Tables for the terminal. Users' names are printed as they are, never as markup."""

import math
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

MOST_ROWS = 60


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def printable(text: str) -> str:
    """With control characters spelt out, so that a name cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text, and the others numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(
            printable(header), justify="left" if index < left else "right", overflow="fold"
        )
    rows = list(rows)
    for row in rows[:MOST_ROWS]:
        table.add_row(*map(printable, row))
    out = Console(markup=False, emoji=False, highlight=False)
    if not out.is_terminal:
        out.width = 1000  # A log file has room, and a row that wraps is hard to search.
    out.print(table)
    if len(rows) > MOST_ROWS:
        console().print(f"... and {len(rows) - MOST_ROWS:,} more rows.")


def number(value: float, form: str) -> str:
    return "-" if math.isnan(value) else format(value, form)


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def size(amount: float) -> str:
    name, unit = unit_of_size(amount)
    return f"{amount:.0f} bytes" if unit == 1 else f"{amount / unit:,.1f} {name}"


def unit_of_size(amount: float) -> tuple[str, float]:
    units = (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3))
    return next(((name, unit) for name, unit in units if amount >= unit), ("bytes", 1))
