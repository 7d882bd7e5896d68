"""A table from a file of any supported kind."""

from pathlib import Path

from raysim.tabular import delimited, excel, typed
from raysim.tabular.grid import Grid
from raysim.tabular.header import Layout
from raysim.util.errors import InputError

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def read_grid(path: Path, layout: Layout) -> Grid:
    """Read a table by what its first bytes show it to be, since a suffix can mislead."""
    try:
        with path.open("rb") as file:
            mark = file.read(4)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    if mark == _OLD_EXCEL:
        raise InputError(f"{path}: is an old or locked Excel file. Save it as .xlsx or CSV.")
    if mark == b"PK\x03\x04":
        return excel.read(path, layout)
    if mark == b"PAR1" or path.suffix.lower() == ".parquet":
        return typed.read_parquet(path, layout)
    return delimited.read(path, layout)
