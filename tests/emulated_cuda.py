"""A CUDA device for machines that have none: the CPU's arithmetic, under the GPU's rules.

A storage is marked as on the device. Torch's functions then refuse mixed devices and NumPy, random
numbers come from the device's own generator, and a failed assert spoils every later call.
"""

import contextlib
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests import support

CUDA = torch.device("cuda", 0)
# These take tensors from both devices.
_MIXING = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "grad", "backward"}
_MIXING |= {"view_as", "reshape_as", "expand_as", "__deepcopy__", "_pack_padded_sequence"}


def _tensors(tree):
    leaves = tree_leaves(tree)
    return [each for each in leaves if isinstance(each, Tensor) and each.layout == torch.strided]


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return (tensor if tensor.layout == torch.strided else tensor._values()).untyped_storage()


def _is_there(tensor):
    return getattr(_storage(tensor), "is_emulated", False)


def _put(tree, there):
    for tensor in _tensors(tree):
        _storage(tensor).is_emulated = there
    return tree


def _is_cuda(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, there):
        context.was_there = _is_there(tensor)
        return _put(tensor.clone(), there)

    @staticmethod
    def backward(context, gradient):
        return _put(gradient.clone(), context.was_there), None


class _Functions(TorchFunctionMode):
    """What Python sees: where a tensor is, how it gets there, and what is refused."""

    def __init__(self):
        super().__init__()
        #: What it raised, even where raysim then put that right for a user's code.
        self.refusals = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            there = {"device": CUDA, "is_cuda": True, "is_cpu": False}
            asked = getattr(func.__self__, "__name__", None)
            return there[asked] if asked in there and _is_there(args[0]) else func(*args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._moved(name, *args, **kwargs)
        if name in ("numpy", "__array__") and _is_there(args[0]):
            self._refuse(TypeError("can't convert cuda:0 device type tensor to numpy"))
        if name not in _MIXING:
            self._check_devices(name, args, kwargs)
        if name == "_parse_to" or (device := kwargs.get("device")) is None:
            made = func(*args, **kwargs)
            follows = name in ("new_tensor", "__deepcopy__") and _is_there(args[0])
            return _put(made, True) if follows else made
        made = func(*args, **kwargs | {"device": "cpu" if _is_cuda(device) else device})
        if _is_cuda(device) == _is_there(made):
            return made
        if kwargs.get("requires_grad"):  # It is new, and must stay a leaf.
            return _put(made, _is_cuda(device))
        return _Transfer.apply(made, _is_cuda(device))

    def _moved(self, name, tensor, *args, **kwargs):
        there = {"cpu": False, "cuda": True}.get(name, _is_there(tensor))
        for each in (*args, *kwargs.values()):
            if isinstance(each, Tensor | str | torch.device):
                there = _is_there(each) if isinstance(each, Tensor) else _is_cuda(each)
        if name in ("to", "type_as"):
            args = ["cpu" if _is_cuda(each) else each for each in args]
            kwargs = {key: "cpu" if _is_cuda(each) else each for key, each in kwargs.items()}
            tensor = tensor.to(*args, **kwargs)
        return tensor if there == _is_there(tensor) else _Transfer.apply(tensor, there)

    def _check_devices(self, name, args, kwargs):
        if name in ("__getitem__", "__setitem__") and _is_there(args[0]):
            is_copy = not any(isinstance(each, Tensor | list) for each in tree_leaves(args[1]))
            args = args[:1] if is_copy else (args[0], *args[2:])  # Indices may be the CPU's.
        tensors = _tensors((args, kwargs))
        # A CPU tensor with no axes counts as a number, unless it is written to.
        written = tensors[:1] if name.endswith("_") and not name.endswith("__") else []
        on_cpu = [
            each for each in (*written, *(t for t in tensors if t.ndim)) if not _is_there(each)
        ]
        if on_cpu and any(map(_is_there, tensors)):
            self._refuse(RuntimeError(f"{name}: Expected all tensors to be on the same device"))

    def _refuse(self, error):
        self.refusals.append(str(error))
        raise error


class _Kernels(TorchDispatchMode):
    """What runs below Python, as in a backward pass or a script: results stay on the device."""

    def __init__(self, largest_tensor):
        super().__init__()
        self.generator, self._largest, self._is_spoilt = torch.Generator(), largest_tensor, False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(func, args, kwargs or {})

    def _run(self, func, args, kwargs):
        given = _tensors((args, kwargs))
        if not any(map(_is_there, given)):
            return func(*args, **kwargs)
        if func is torch.ops.aten.binary_cross_entropy.default:
            self._is_spoilt |= not all(((each >= 0) & (each <= 1)).all() for each in args[:2])
        if self._is_spoilt:
            raise torch.AcceleratorError("CUDA error: device-side assert triggered")
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        with self._own_draws() if is_random else contextlib.nullcontext():
            made = func(*args, **kwargs)
        old = [_storage(each) for each in given]
        new = [each for each in _tensors(made) if not any(_storage(each) is one for one in old)]
        if any(each.nbytes > self._largest for each in new):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate too much.")
        _put(new, True)
        return made

    @contextlib.contextmanager
    def _own_draws(self):
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.generator.get_state())
            yield
            self.generator.set_state(torch.get_rng_state())


@contextlib.contextmanager
def emulated_cuda(largest_tensor=2**40):
    """In this thread "cuda" is a device. Yields the list of what it has refused.

    It runs out of memory on a tensor of more bytes than `largest_tensor`.
    """
    functions, kernels = _Functions(), _Kernels(largest_tensor)
    with mock.patch("torch.cuda.default_generators", (kernels.generator,)), functions, kernels:
        yield functions.refusals


class _OnTheDevice(support.InProcess):
    def check(self, setup, shards):
        # Only here: torch itself would go on to ask the driver.
        with mock.patch("torch.cuda.is_available", return_value=True):
            super().check(setup, shards)


def run_on_cuda(job, overrides, folder, hosts=1, **objects):
    """`support.simulate` with `gpus_per_actor = 1`. Call it within `emulated_cuda()`."""
    backend = support.in_process(hosts, _OnTheDevice, gpus_per_actor=1)
    return support.run_on(backend, job, overrides, folder, **objects)
