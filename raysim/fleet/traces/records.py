"""A dictionary of devices, saved as JSON or as a pickle that may hold nothing but plain data."""

import collections
import io
import json
import math
import pickle
from pathlib import Path
from typing import Any

from raysim.tabular.grid import MAX_BYTES
from raysim.tabular.text import read_bytes, read_text
from raysim.util.errors import InputError

Records = dict[str, dict[str, Any]]


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        raise pickle.UnpicklingError(
            f"it refers to {module}.{name}, and only plain containers are read. Save it as JSON"
        )


def is_pickle(path: Path) -> bool:
    """Whether a file starts as a pickle: with a protocol number, or an old-style dictionary."""
    start = read_start(path)
    return start.startswith((b"\x80", b"(dp", b"}q", b"ccollections\n")) or path.suffix == ".pkl"


def is_dictionary(path: Path) -> bool:
    """Whether a file is JSON or a pickle, and not a table."""
    return is_pickle(path) or read_start(path).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] == b"{"


def read_start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(256)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None


def read_records(path: Path) -> Records:
    devices = read_devices(path)
    for name, record in devices.items():
        if not isinstance(record, dict):
            raise InputError(f"{path}, device {name}: must be a dictionary.")
    return devices


def read_devices(path: Path) -> dict[str, Any]:
    """Each device's entry, whatever it holds."""
    loaded = _unpickled(path) if is_pickle(path) else _from_json(path)
    if not (isinstance(loaded, dict) and loaded):
        raise InputError(f"{path}: must hold a dictionary with an entry for each device.")
    # Sorted, so that the same devices are dealt alike however the file orders them.
    return {str(name): loaded[name] for name in sorted(loaded, key=lambda n: (len(str(n)), str(n)))}


def number(where: str, key: str, value: Any) -> float:
    """A record's value, which must be a number from 0."""
    if value is None:
        raise InputError(f"{where}: has no {key}.")
    if type(value) not in (int, float) or not 0 <= value < math.inf or value > 1e300:
        raise InputError(f"{where}: {key} is {value!r}, and must be a number from 0.")
    return float(value)


def _unpickled(path: Path) -> Any:
    raw = read_bytes(path, MAX_BYTES)
    try:
        return _PlainUnpickler(io.BytesIO(raw)).load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path}: cannot be read as a pickle: {error}.") from None


def _from_json(path: Path) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(table := dict(pairs)) < len(pairs):
            ((key, _),) = collections.Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{path}: has the key {key!r} twice. Keep one.")
        return table

    try:
        return json.loads(read_text(path, MAX_BYTES), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, row {error.lineno}: is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise InputError(f"{path}: is nested too deeply.") from None
