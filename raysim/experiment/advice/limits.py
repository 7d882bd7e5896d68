"""How much time, how many bytes and how much work on the devices a setting may take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ByteSize, TypeAdapter

from raysim.job.overrides import plain
from raysim.job.schema.values import in_seconds
from raysim.util.errors import InputError, suggest

PRICES = {"seconds": "simulated time", "bytes": "bytes", "steps": "steps on the devices"}
_EXAMPLES = {"seconds": "7d", "bytes": "500MB", "steps": "100000"}
_ROUNDING = 1 + 1e-9


@dataclass(frozen=True)
class Limit:
    value: float
    is_multiple: bool  # of the job's own

    def allows(self, amount: float, own: float) -> bool:
        return amount <= self.value * (own if self.is_multiple else 1) * _ROUNDING


def checked_limits(given: Mapping[str, Any] | None) -> dict[str, Limit]:
    if not isinstance(given, Mapping | None):
        raise InputError('limits: must be a dictionary, such as {"seconds": "1.2x"}.')
    for name in given or {}:
        if name not in PRICES:
            raise InputError(
                f"--limit {name}: is not something that can be limited. "
                f"{suggest(str(name), PRICES)}"
            )
    return {name: _limit(name, plain(given[name])) for name in PRICES if given and name in given}


def _limit(name: str, given: Any) -> Limit:
    text = str(given).strip()
    is_multiple = text.endswith(("x", "X", "×"))
    try:
        value = float(text[:-1]) if is_multiple else _absolute(name, text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise InputError(
            f"--limit {name}={given}: give a multiple of the job's own, such as 1.2x, or an "
            f"amount above 0, such as {_EXAMPLES[name]}."
        )
    return Limit(value, is_multiple)


def _absolute(name: str, text: str) -> float:
    if not text[-1:].isalpha() or name == "steps":
        return float(text)
    if name == "seconds":
        return float(in_seconds(text))
    if not text.replace(".", "").replace(" ", "").isalnum():  # ByteSize would skip the rest.
        raise ValueError(text)
    return float(TypeAdapter(ByteSize).validate_python(text))
