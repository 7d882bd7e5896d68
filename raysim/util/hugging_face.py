"""Hugging Face's libraries, which are an extra."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from raysim.util.errors import InputError, how_to_install


def library(name: str, key: str) -> Any:
    """`key` is the one that needs it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        fix = how_to_install("huggingface")
        raise InputError(f"{key}: needs the package {name}. {fix}.") from None


@contextlib.contextmanager
def loading(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error).partition("\n")[0]  # The rest can list hundreds of classes.
        raise InputError(f"{key}: {name} cannot be loaded: {cause}") from None
