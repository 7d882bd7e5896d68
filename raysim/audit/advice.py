"""The `Advice` that users hold: the folder of `raysim advise`, read back."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from raysim.audit.sweep import Sweep
from raysim.audit.words.next_step import as_argument, nearby
from raysim.results.folder import ADVICE, ADVICE_TABLE, BEST, read_info
from raysim.results.tables import read_parquet
from raysim.util.errors import InputError


class Advice:
    """The answer of a search for what helps the worst-served group."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).resolve()
        info = read_info(self.path / ADVICE)
        if "verdict" not in info:
            raise InputError(
                f"{path}: the search is not finished. Run the same command again to continue it."
            )
        #: "change", "nothing to fix", "nothing helps" or "not known".
        self.verdict: str = info["verdict"]
        #: Overrides for the job, by dotted key. There are none unless the verdict is "change".
        self.changes: dict[str, Any] = info["changes"]
        #: What the fresh seeds showed, if any setting was tried on them.
        self.figures: dict[str, Any] = info["figures"]
        #: The whole job with the changes made.
        self.best = self.path / BEST
        self._lines: list[str] = info["lines"]
        self._notes: list[str] = info["notes"]
        self._needs_objects: bool = info["needs_objects"]

    def __repr__(self) -> str:
        return f"<Advice {self.path}: {self.verdict}>"

    @property
    def finding(self) -> str:
        """The answer, in a few plain lines."""
        command = self._command()
        return "\n".join([*self._lines, *([" ".join(command)] if command else [])])

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row for each setting that was tried. The first is the job as it is."""
        return read_parquet(self.path / ADVICE_TABLE)

    @property
    def confirmation(self) -> Sweep | None:
        """The job and the search's best setting on the fresh seeds."""
        return Sweep(self.path / "confirmation") if self.figures else None

    def _command(self, in_folder: bool = False) -> tuple[str, str] | None:
        if self.verdict != "change":
            return None
        file, where = (Path(BEST), " in this folder") if in_folder else (nearby(self.best), "")
        verb = "plan" if self.figures["score"] == "share" else "run"
        if self._needs_objects:
            return (
                f"To {verb} it, call this{where} with your objects:",
                f"raysim.{verb}({str(file)!r}, ...)",
            )
        return f"To {verb} it, type this{where}:", f"raysim {verb} {as_argument(file)}"
