"""The fitted job's keys, each with where it comes from, as a dictionary and as a file."""

import json
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import tomli_w

from raysim.job.overrides import as_assignments
from raysim.util.arrays import Array

# A larger segment has distributions in place of a value for each client.
MOST_LISTED = 2000
_WIDTH = 100
_HEAD = """\
# A fleet that behaves like a deployment's log, fitted by `raysim audit`.
#
# Each key says where it comes from, and ASSUMPTION marks what the log could not show. A list has a
# value for each of the segment's clients, in the roster's order.
"""


@dataclass(frozen=True)
class Key:
    value: Any  # `None` for a key that is left out
    source: str
    is_assumed: bool = False


def assumed(value: Any, why: str) -> Key:
    return Key(value, why, is_assumed=True)


Keys = dict[str, Key]  # by dotted name


@dataclass(frozen=True)
class Fitted:
    keys: Keys
    segments: dict[str, Keys]

    def as_dict(self) -> dict[str, Any]:
        segments = {name: _nested(keys) for name, keys in self.segments.items()}
        return _nested(self.keys) | {"segments": segments}

    def as_toml(self) -> str:
        parts = [_HEAD, _written(self.keys)]
        for name, keys in self.segments.items():
            parts.append(tomli_w.dumps({"segments": {name: {}}}) + _written(keys))
        return "\n".join(parts)

    def assumptions(self) -> list[tuple[str, list[str], str]]:
        """Each one's key, the segments that it is made for, and the reason."""
        found: dict[tuple[str, str], list[str]] = {}
        for segment, keys in [(None, self.keys), *self.segments.items()]:
            for name, key in keys.items():
                if key.is_assumed:
                    found.setdefault((name, key.source), []).extend([segment] if segment else [])
        return [(name, segments, why) for (name, why), segments in found.items()]


def rounded(value: float, digits: int = 4) -> float:
    return float(f"{value:.{digits}g}")


def one_or_each(values: Array) -> float | list[float]:
    """A number for each client, or one if they are all the same."""
    each = values.tolist() if values.dtype.kind == "i" else [*map(rounded, values)]
    return each[0] if len({*each}) == 1 else each


def lognormal(mean: float, deviation: float) -> float | dict[str, Any]:
    """The distribution with this mean and standard deviation."""
    if deviation <= 1e-6 * mean:
        return rounded(mean)
    variance = np.log1p((deviation / mean) ** 2)
    median, sigma = rounded(mean / np.exp(variance / 2)), rounded(np.sqrt(variance))
    return {"distribution": "lognormal", "median": median, "sigma": sigma}


def _nested(keys: Keys) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for name, key in keys.items():
        if key.value is not None:
            *path, last = name.split(".")
            table = tables
            for part in path:
                table = table.setdefault(part, {})
            table[last] = key.value
    return tables


def _written(keys: Keys) -> str:
    lines = []
    for name, key in keys.items():
        comment = f"{'ASSUMPTION: ' if key.is_assumed else ''}{key.source}"
        comment += f" So there is no {name}." if key.value is None else ""
        lines += textwrap.wrap(comment, _WIDTH, initial_indent="# ", subsequent_indent="# ")
        if isinstance(key.value, list):
            numbers = textwrap.fill(json.dumps(key.value)[1:-1], _WIDTH - 4)
            lines += [f"{name} = [", textwrap.indent(numbers, "    "), "]"]
        elif key.value is not None:
            lines += as_assignments({name: key.value})
    return "\n".join(lines) + "\n"
