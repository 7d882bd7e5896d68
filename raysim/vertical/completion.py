"""What `raysim.complete` returns."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raysim.results.folder import COMPLETION
from raysim.util.errors import InputError, suggest

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
PAIRS = ("site", "donor", "shared", "matched", "filled", "unplaced", "distance")
ERRORS = ("site", "donor", "column", "measure", "hidden", "error", "baseline", "helps")


def file_of(site: str) -> str:
    return f"{site}.parquet"


class Completion:
    """The folder that `raysim complete` wrote."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.info: dict[str, Any] = json.loads((self.path / COMPLETION).read_bytes())
        self.matching: str = self.info["matching"]
        self.warnings: list[str] = self.info["warnings"]

    def __repr__(self) -> str:
        return f"Completion({str(self.path)!r})"

    def table(self, site: str) -> "pd.DataFrame":
        """A site's completed table."""
        import pandas as pd

        if site not in self.info["sites"]:
            raise InputError(f"{site}: no such site. {suggest(site, self.info['sites'])}")
        return pd.read_parquet(self.path / file_of(site))

    @property
    def pairs(self) -> "pd.DataFrame":
        """For each site and donor: how many people were matched, and how many filled."""
        return self._frame("pairs", PAIRS)

    @property
    def errors(self) -> "pd.DataFrame":
        """For each site and column: the error on hidden values, beside that of the mean."""
        return self._frame("errors", ERRORS)

    def _frame(self, name: str, columns: tuple[str, ...]) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.info[name], columns=list(columns))
