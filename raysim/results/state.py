"""A tree of plain values and arrays as one safetensors file. Reading it runs no code.

The arrays are the file's tensors. The rest is JSON, kept as one more of them.
"""

import contextlib
import dataclasses
import json
import random
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import safetensors.numpy

from raysim.util.arrays import Array

State = dict[str, Any]
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (int, float, list, set, dict)}


class Unsaveable(TypeError):
    """Its message is the type that has no saved form."""


def packed(tree: Any, classes: Mapping[str, type] = {}) -> bytes:
    """`classes` are the dataclasses and enums that may occur, by their names in the file.

    A field is saved under the `saved_as` of its metadata, or else its name. One that is at its
    default of `None` is left out, and a repeated object is kept once.
    """
    arrays: dict[str, Array] = {}
    known, seen = {kind: name for name, kind in classes.items()}, dict[int, int]()

    def keep(array: Array) -> str:
        if array.dtype.kind not in "biuf":
            raise Unsaveable(f"an array of {array.dtype}")
        arrays[name := str(len(arrays))] = np.array(array, order="C", copy=None)
        return name

    def pack(value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind in _SEQUENCES.values():
            return [kind.__name__, [pack(each) for each in value]]
        if kind in _MAPPINGS.values():
            return [kind.__name__, [[pack(key), pack(each)] for key, each in value.items()]]
        if kind is defaultdict and value.default_factory in _FACTORIES.values():
            return ["defaultdict", value.default_factory.__name__, pack(dict(value))]
        if kind is random.Random:
            return ["random", pack(value.getstate())]
        if kind is deque:
            return ["deque", [pack(each) for each in value], value.maxlen]
        if isinstance(value, np.ndarray):
            return ["array", keep(value)]
        if isinstance(value, np.number | np.bool_):
            return ["number", value.dtype.str, value.item()]
        if isinstance(value, np.random.Generator):
            return ["generator", pack(value.bit_generator.state)]
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
            with contextlib.suppress(TypeError):
                return ["tensor", keep(value.detach().cpu().numpy())]
            raise Unsaveable(f"a tensor of {value.dtype}")
        if kind not in known:
            raise Unsaveable(f"a {kind.__name__}")
        if isinstance(value, Enum):
            return ["enum", known[kind], value.name]
        if id(value) in seen:
            return ["again", seen[id(value)]]
        fields = {
            name: pack(getattr(value, each.name))
            for name, each in _saved_fields(kind).items()
            if not (each.default is None and getattr(value, each.name) is None)
        }
        seen[id(value)] = len(seen)
        return ["object", known[kind], fields]

    text = json.dumps(pack(tree)).encode()
    return safetensors.numpy.save(arrays | {"tree": np.frombuffer(text, np.uint8)})


def unpacked(content: bytes, classes: Mapping[str, Any] = {}) -> Any:
    arrays = safetensors.numpy.load(content)
    made: list[Any] = []

    def unpack(value: Any) -> Any:
        match value:
            case [name, items] if name in _SEQUENCES:
                return _SEQUENCES[name](unpack(each) for each in items)
            case [name, pairs] if name in _MAPPINGS:
                return _MAPPINGS[name]({unpack(key): unpack(each) for key, each in pairs})
            case ["defaultdict", factory, pairs]:
                return defaultdict(_FACTORIES[factory], unpack(pairs))
            case ["random", state]:
                (generator := random.Random()).setstate(unpack(state))
                return generator
            case ["deque", items, most]:
                return deque(map(unpack, items), most)
            case ["array", name]:
                return arrays[name].copy()
            case ["number", kind, number]:
                return np.dtype(kind).type(number)
            case ["generator", state]:
                return _generator(unpack(state))
            case ["tensor", name]:
                return sys.modules["torch"].tensor(arrays[name])
            case ["enum", name, member]:
                return classes[name][member]
            case ["again", number]:
                return made[number]
            case ["object", name, fields]:
                own = _saved_fields(classes[name])
                made.append(classes[name](**{own[key].name: unpack(fields[key]) for key in fields}))
                return made[-1]
        return value

    return unpack(json.loads(arrays["tree"].tobytes()))


def _saved_fields(kind: Any) -> dict[str, dataclasses.Field[Any]]:
    return {each.metadata.get("saved_as", each.name): each for each in dataclasses.fields(kind)}


def _generator(state: Any) -> np.random.Generator:
    kinds = {kind.__name__: kind for kind in np.random.BitGenerator.__subclasses__()}
    bits = kinds[state["bit_generator"]]()
    bits.state = state
    return np.random.Generator(bits)
