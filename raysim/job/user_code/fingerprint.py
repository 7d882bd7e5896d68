"""A digest of Python objects, by which a sweep or a resume knows that they are the same again."""

import dis
import hashlib
import io
import re
import sys
import types
import zipfile
from collections.abc import Iterator
from typing import Any

from joblib.hashing import NumpyHasher

from raysim.job.user_code.pickling import archive_of, is_parametrized, is_script, reduced
from raysim.job.user_code.tracebacks import is_users_file
from raysim.util.errors import InputError


def fingerprint(objects: Any, weights: bool = True) -> str:
    """Without `weights`, a tensor counts by its shape alone."""
    try:
        return hashlib.sha256(_Hasher(weights).hash(objects).encode()).hexdigest()
    except RecursionError:
        raise InputError("What was passed from Python is nested too deeply to compare.") from None


class _Hasher(NumpyHasher):  # type: ignore[misc]
    """Pickle knows a function or a class by its name alone, and would miss an edit to it."""

    def __init__(self, weights: bool) -> None:
        super().__init__()
        self._weights = weights
        self._seen: dict[int, tuple[int, Any]] = {}  # Holding a value keeps its id from reuse.

    def save(self, value: Any) -> None:
        try:
            if is_parametrized(value) and id(value) not in self.memo:
                self.save_reduce(*reduced(value), obj=value)
            else:
                super().save(self._described(value))
        except RecursionError:
            raise
        except Exception:
            # An open file or a lock cannot be pickled, and must not hide what lies beside it.
            super().save(re.sub(r"0x[0-9a-f]+", "", repr(value)))

    def _described(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
            kind = (str(value.dtype), [*value.shape], value.requires_grad)
            if not self._weights:
                return kind
            values = value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8)
            return (*kind, values.numpy())
        if is_script(value):
            return _script_contents(value, self._weights)
        if type(value) is dict and "_forward_hooks" in value:
            return _hooks_in_order(value)
        if isinstance(value, frozenset):
            return set(value)  # joblib puts a set in order, and not a frozen one.
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, types.ModuleType | types.FunctionType | type):
            if id(value) in self._seen:
                return "seen", self._seen[id(value)][0]
            self._seen[id(value)] = len(self._seen), value
            name = getattr(value, "__qualname__", value.__name__)
            return name, _contents(value) if _is_users(value) else None
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            return type(value), _attributes(value), value.__wrapped__  # As from functools.cache.
        return value


def _script_contents(script: Any, weights: bool) -> list[tuple[str, bytes]]:
    """Its code and values, less its source lines and the numbers that torch gives its classes."""
    parts = set()
    with zipfile.ZipFile(io.BytesIO(archive_of(script))) as archive:
        for path in archive.namelist():
            name = path.partition("/")[2]
            if name.endswith(".py") or name == "data.pkl":
                text = re.sub(rb"\.___torch_mangle_\d+", b"", archive.read(path))
                parts.add(("", text))
            elif name.startswith(("constants", "data/") if weights else "constants"):
                parts.add((name, archive.read(path)))
    return sorted(parts)


def _hooks_in_order(state: dict[str, Any]) -> dict[str, Any]:
    """Torch keys a module's hooks by a count of all that the process has registered."""
    hooks = {
        name: [*each.values()]
        for name, each in state.items()
        if "_hooks" in name and isinstance(each, dict) and each
    }
    return state | hooks if hooks else state


def _is_users(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return is_users_file(value.__code__.co_filename) or value.__closure__ is not None
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    file = getattr(module, "__file__", None)
    return is_users_file(file) if file else module is None or module.__name__ == "__main__"


def _contents(value: Any) -> Any:
    if isinstance(value, types.FunctionType):
        scope = value.__globals__ if is_users_file(value.__code__.co_filename) else {}
        used = {name: scope[name] for name in _globals(value.__code__) if name in scope}
        cells = [cell.cell_contents for cell in value.__closure__ or () if _is_plain(cell)]
        defaults = value.__defaults__, value.__kwdefaults__
        return value.__code__, defaults, cells, used, _attributes(value)
    return _attributes(value), getattr(value, "__bases__", ())


def _attributes(value: Any) -> dict[str, Any]:
    return {
        name: each
        for name, each in vars(value).items()
        if not (name.startswith(("__", "_abc_")) or isinstance(each, types.MemberDescriptorType))
        or (name in ("__init__", "__post_init__", "__call__", "__getitem__", "__len__"))
    }


def _is_plain(cell: types.CellType) -> bool:
    try:
        return type(cell.cell_contents) is not object
    except ValueError:  # The variable has no value yet.
        return False


def _globals(code: types.CodeType) -> Iterator[str]:
    """The names of the global variables that it reads. `co_names` also holds attributes."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _globals(inner)
