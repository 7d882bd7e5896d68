"""Pickling for what torch refuses to pickle: parametrized modules, and TorchScript.

Torch is looked up and not imported, since no object can be torch's until it is loaded.
"""

import importlib
import io
import sys
import warnings
from typing import Any


def is_script(value: Any) -> bool:
    """Whether it is a scripted or traced module or function."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    return isinstance(value, (torch.jit.ScriptModule, torch.jit.ScriptFunction))


def is_parametrized(value: Any) -> bool:
    """Whether `register_parametrization` has given it a class of its own."""
    kind = type(value)
    return kind.__module__ == "torch.nn.utils.parametrize" and "__getstate__" in vars(kind)


def archive_of(script: Any) -> bytes:
    """The zip file that `torch.jit.save` would write."""
    archive: bytes = script.save_to_buffer()
    return archive


def reduced(value: Any) -> Any:
    """What `__reduce__` would return if torch allowed it, or else `NotImplemented`."""
    if is_script(value):
        return _script, (archive_of(value), _tensors(value))
    if is_parametrized(value):
        kind: Any = type(value).__base__
        return _parametrized, (kind, [*value.parametrizations]), kind.__getstate__(value)
    return NotImplemented


def _tensors(script: Any) -> dict[str, Any]:
    """They go beside the archive, so that one that is tied to a layer outside it stays so."""
    if not hasattr(script, "named_parameters"):
        return {}
    every = (script.named_parameters, script.named_buffers)
    return {name: each for named in every for name, each in named(remove_duplicate=False)}


def _script(archive: bytes, tensors: dict[str, Any]) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        script = importlib.import_module("torch").jit.load(io.BytesIO(archive))
    layers = dict(script.named_modules())
    for path, tensor in tensors.items():
        layer, _, name = path.rpartition(".")
        setattr(layers[layer], name, tensor)
    return script


def _parametrized(kind: Any, names: list[str]) -> Any:
    """An empty module whose class computes these tensors. Pickle then fills in its state."""
    torch, module = importlib.import_module("torch"), kind.__new__(kind)
    torch.nn.Module.__init__(module)
    for name in names:
        module.register_buffer(name, torch.empty(0))
        torch.nn.utils.parametrize.register_parametrization(module, name, torch.nn.Identity())
    return module
