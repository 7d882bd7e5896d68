"""A digest of Python objects, by which a sweep or a resume knows that they are the same again."""

import hashlib
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any

from joblib.hashing import NumpyHasher

from raysim.job.user_code.tracebacks import is_users_file
from raysim.util.errors import InputError


def fingerprint(objects: Any) -> str:
    try:
        return hashlib.sha256(_Hasher().hash(objects).encode()).hexdigest()
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(f"What was passed from Python cannot be pickled: {error}") from None


class _Hasher(NumpyHasher):  # type: ignore[misc]
    """Pickle knows a function or a class by its name alone, and would miss an edit to it."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[int] = set()

    def save(self, value: Any) -> None:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value):
            values = value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8)
            value = (str(value.dtype), [*value.shape], value.requires_grad, values.numpy())
        elif isinstance(value, frozenset):
            value = set(value)  # joblib puts a set in order, and not a frozen one.
        elif isinstance(value, types.CodeType):
            value = (value.co_code, value.co_consts, value.co_names)
        elif isinstance(value, staticmethod | classmethod):
            value = value.__func__
        elif isinstance(value, property):
            value = value.fget
        elif isinstance(value, types.ModuleType | types.FunctionType | type):
            name = getattr(value, "__qualname__", value.__name__)
            is_new = id(value) not in self._seen
            self._seen.add(id(value))
            value = (name, _contents(value) if is_new and _is_users(value) else None)
        super().save(value)


def _is_users(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return is_users_file(value.__code__.co_filename) or value.__closure__ is not None
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
    file = getattr(module, "__file__", None)
    return is_users_file(file) if file else module is None or module.__name__ == "__main__"


def _contents(value: Any) -> Any:
    if isinstance(value, types.FunctionType):
        scope = value.__globals__ if is_users_file(value.__code__.co_filename) else {}
        used = {name: scope[name] for name in _names(value.__code__) if name in scope}
        cells = [cell.cell_contents for cell in value.__closure__ or () if _is_plain(cell)]
        return value.__code__, value.__defaults__, value.__kwdefaults__, cells, used
    own = {
        name: each
        for name, each in vars(value).items()
        if not (name.startswith(("__", "_abc_")) or isinstance(each, types.MemberDescriptorType))
        or (name in ("__init__", "__post_init__", "__call__", "__getitem__", "__len__"))
    }
    return own, getattr(value, "__bases__", ())


def _is_plain(cell: types.CellType) -> bool:
    try:
        return type(cell.cell_contents) is not object
    except ValueError:  # The variable has no value yet.
        return False


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)
