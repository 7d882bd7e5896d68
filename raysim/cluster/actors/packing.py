"""A round's messages as plain bytes, which cost Ray less than objects that hold several arrays."""

import os
import pickle
from typing import Any, TypeVar

T = TypeVar("T")


def inline_bytes() -> int:
    """The most that this Ray sends within a call. More goes through the object store."""
    return int(os.environ.get("RAY_max_direct_call_object_size", 100 * 1024))  # noqa: SIM112


def packed(value: T) -> T | bytes:
    """A large value stays as it is, as its arrays are then read in the store with no copy."""
    arrays = list[pickle.PickleBuffer]()
    pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    if sum(memoryview(each).nbytes for each in arrays) > inline_bytes():
        return value
    return pickle.dumps(value, protocol=5)


def unpacked(message: Any) -> Any:
    return pickle.loads(message) if isinstance(message, bytes) else message
