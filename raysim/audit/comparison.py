"""A study's comparison table, for a paper: a row for each setting, with means and intervals."""

import re
from collections.abc import Sequence
from typing import Any, Literal, get_args

import pandas as pd

from raysim.audit.intervals import interval
from raysim.audit.setting import Setting
from raysim.job.schema.values import listed
from raysim.util.errors import InputError, suggest

Format = Literal["markdown", "latex", "csv"]

# For the usual columns: a heading, the factor to its unit, and the form of a figure.
_SHOWN = {
    "distance": ("Distance from fair", 1.0, ".3f"),
    "test_accuracy": ("Accuracy", 1.0, ".3f"),
    "worst_segment_accuracy": ("Worst segment", 1.0, ".3f"),
    "worst_tenth_accuracy": ("Worst tenth", 1.0, ".3f"),
    "test_loss": ("Loss", 1.0, ".4g"),
    "personal_accuracy": ("Personal accuracy", 1.0, ".3f"),
    "attacker_share": ("Attackers' share", 1.0, ".3f"),
    "epsilon": ("ε", 1.0, ".3g"),
    "seconds": ("Simulated hours", 1 / 3600, ".4g"),
    "bytes": ("MB", 1e-6, ".4g"),
}
_LATEX = {"±": r"$\pm$", "ε": r"$\varepsilon$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {char: f"\\{char}" for char in "&%$#_{}"}


def compared(settings: Sequence[Setting], columns: Sequence[str] | None = None) -> pd.DataFrame:
    """`setting` and `seeds`, and for each column its mean, `COLUMN_low` and `COLUMN_high`."""
    summaries = [each.summary for each in settings]
    numbers = pd.concat(summaries).select_dtypes("number")
    names = _usual(numbers, settings) if columns is None else listed(columns)
    for name in names:
        if name not in numbers:
            hint = suggest(str(name), map(str, numbers))
            raise InputError(f"The summary has no numeric column {name!r}. {hint}")
    rows = []
    for setting, summary in zip(settings, summaries, strict=True):
        row: dict[str, Any] = {"setting": setting.name, "seeds": len(summary)}
        for name in names:
            # A mean of only the seeds that have a value, such as a time to a target, would flatter.
            found = interval(summary[name] if summary[name].notna().all() else [float("nan")])
            row |= {name: found.mean, f"{name}_low": found.low, f"{name}_high": found.high}
        rows.append(row)
    return pd.DataFrame(rows)


def in_words(table: pd.DataFrame) -> tuple[list[str], list[list[str]]]:
    """The headings, and the rows with each mean ± half its interval."""
    cells = {"Setting": table["setting"].tolist(), "Seeds": [*map(str, table["seeds"])]}
    for name in table.columns[2::3]:
        heading, factor, form = _SHOWN.get(name, (name.replace("_", " ").capitalize(), 1.0, ".4g"))
        pairs = zip(factor * table[name], factor * table[f"{name}_high"], strict=True)
        cells[heading] = [_plus_minus(mean, high - mean, form) for mean, high in pairs]
    return [*cells], [[*row] for row in zip(*cells.values(), strict=True)]


def as_text_in(format: str, table: pd.DataFrame) -> str:
    if format not in get_args(Format):
        raise InputError(
            f"There is no table format {format!r}. {suggest(format, get_args(Format))}"
        )
    if format == "csv":
        return table.to_csv(index=False, lineterminator="\n")
    headings, rows = in_words(table)
    escaped = _for_latex if format == "latex" else _for_markdown
    first, *others = (
        [escaped(" ".join(cell.split())) for cell in row] for row in (headings, *rows)
    )
    if format == "markdown":
        rule = ["---", *["---:"] * (len(first) - 1)]
        return "".join(f"| {' | '.join(row)} |\n" for row in (first, rule, *others))
    first_line, *lines = (f"{' & '.join(row)} \\\\" for row in (first, *others))
    begin, end = rf"\begin{{tabular}}{{l{'r' * (len(first) - 1)}}}", r"\end{tabular}"
    return "\n".join([begin, r"\toprule", first_line, r"\midrule", *lines, r"\bottomrule", end, ""])


def _usual(numbers: pd.DataFrame, settings: Sequence[Setting]) -> list[str]:
    has_segments = any(len(each.runs[0].audit) > 1 for each in settings)
    left_out = ["worst_tenth_accuracy" if has_segments else "worst_segment_accuracy"]
    if numbers["test_accuracy"].notna().any():
        left_out.append("test_loss")
    return [name for name in _SHOWN if name not in left_out and numbers[name].notna().any()]


def _plus_minus(mean: float, half: float, form: str) -> str:
    if pd.isna(mean):
        return "-"
    if form.endswith("g"):  # With no exponent, and as many decimals in the interval as in the mean.
        exponent = int(f"{mean:e}".partition("e")[2] or 0)
        form = f",.{max(0, int(form[1:-1]) - 1 - exponent)}f" if abs(exponent) < 9 else form
    return format(mean, form) + ("" if pd.isna(half) else f" ± {half:{form}}")


def _for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", text)


def _for_latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in text)
