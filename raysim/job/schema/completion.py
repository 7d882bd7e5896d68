"""The keys of a job for `raysim complete`."""

import re
import unicodedata
from typing import Annotated, Literal, Self

import tomli_w
from pydantic import Field, model_validator

from raysim.job.schema.data import Names
from raysim.job.schema.values import Count, ExistingPath, KeyProblem, Table
from raysim.tabular.grid import folded

# What some system refuses in a file's name, or what hides a file from the `table` source.
_UNSAFE = re.compile(r'[/\\:*?"<>|]|^[.~ ]|[. ]$|^(con|prn|aux|nul|com\d|lpt\d)(\.|$)', re.I)
_LONGEST_NAME = 200  # bytes


class SiteKeys(Table):
    path: ExistingPath | None = None
    source: Literal["breast-cancer", "diabetes", "iris", "wine"] | None = None
    rows: list[Count] | None = None
    keep: Names | None = None
    drop: Names | None = None
    columns: Names | None = None
    missing: Names | None = None
    sheet: str | None = None
    decimal: Literal[".", ","] | None = None
    spelling: Literal["merge", "keep"] | None = None

    @model_validator(mode="after")
    def _has_one_table(self) -> Self:
        if self.path is None and self.source is None:
            raise KeyProblem("path", "is missing. Name the site's CSV, Parquet or Excel file.")
        for key in ("source", "rows") if self.path else ("columns", "sheet", "decimal"):
            if getattr(self, key) is not None:
                given = "path" if self.path else "source"
                raise KeyProblem(key, f"does not apply to a site with a {given}. Remove one.")
        if self.keep is not None and self.drop is not None:
            raise KeyProblem("drop", "is given with keep. Remove one.")
        if self.rows is not None and not (len(self.rows) == 2 and self.rows[0] <= self.rows[1]):
            raise KeyProblem("rows", "must be the first and the last row, as in [1, 100].")
        return self


class CompletionJob(Table):
    id_column: str = ""
    neighbours: Count = 5
    scale: bool = True
    matching: Literal["hashes", "psi"] = "hashes"
    categories: Names = Field(default_factory=list)
    not_compared: Names = Field(default_factory=list)
    sites: Annotated[dict[str, SiteKeys], Field(default_factory=dict)]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.id_column.strip():
            raise KeyProblem("id_column", "is missing. Name the column that identifies a person.")
        if len(self.sites) < 2:
            raise KeyProblem("sites", "needs two or more, each a [sites.NAME] with a path.")
        for key in ("categories", "not_compared"):
            if folded(self.id_column) in map(folded, getattr(self, key)):
                raise KeyProblem(key, f"lists the identifier, {self.id_column}. Leave it out.")
        files: dict[str, str] = {}
        for name in self.sites:
            is_safe = name and name.isprintable() and not _UNSAFE.search(name)
            if not is_safe or len(name.encode()) > _LONGEST_NAME:
                raise KeyProblem(
                    "sites",
                    f"{name[:80]!r} cannot be the name of a file on every system. Rename the site, "
                    "with letters, digits, - and _.",
                )
            first = files.setdefault(unicodedata.normalize("NFC", name).casefold(), name)
            if first != name:
                raise KeyProblem(
                    "sites", f"{first!r} and {name!r} are one file on some systems. Rename one."
                )
        return self

    def as_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))
