"""One LSTM layer over a whole sequence, with its gradient written out.

Torch has a fused kernel for a lone client's LSTM, which a stack through autograd would not beat.
Gates are in torch's order: input, forget, candidate, output. tanh(x) is taken as 2σ(2x) − 1, so one
sigmoid serves all four.
"""

from typing import Any

import torch
from torch import Tensor

_aten = torch.ops.aten
_LANES = 16  # Products are fastest when a row is a whole number of vectors.


def lstm(
    x: Tensor, output: Tensor, memory: Tensor, of_input: Tensor, of_output: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """[clients, steps, rows, width] outputs, and the last memory.

    x is [clients, steps, rows, inputs]. The first `output` and `memory` are
    [clients, rows, width], and the weights [clients, ...].
    """
    unused = -(of_output.shape[-1] + of_input.shape[-1] + 1) % _LANES
    bias = torch.nn.functional.pad(bias[..., None], (0, unused))
    weight = torch.cat([of_output, of_input, bias], -1)
    made: tuple[Tensor, Tensor] = _Lstm.apply(x, output, memory, weight)  # type: ignore[no-untyped-call]
    return made


def one_by_one(x: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
    """The same, by torch's fused kernel for one client after another."""
    outputs, memories = [], []
    for own, output, memory, *weights in zip(x, *rest, strict=True):
        first, parameters = (output[None], memory[None]), [*weights, torch.zeros_like(weights[-1])]
        made = torch.lstm(own, first, parameters, True, 1, 0.0, True, False, False)
        outputs.append(made[0])
        memories.append(made[2][0])
    return torch.stack(outputs), torch.stack(memories)


class _Lstm(torch.autograd.Function):
    """A step's gates are one product: of the weights, and the last output beside x and ones."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, output: Tensor, memory: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        (clients, steps, rows, inputs), width = x.shape, memory.shape[-1]
        ctx.of_x = of_x = slice(width, width + inputs)
        scaled, minus_one = weight.mT.contiguous(), x.new_tensor(-1)
        scaled[..., 2 * width : 3 * width] *= 2
        seen = x.new_empty(clients, steps + 1, rows, weight.shape[-1])
        seen[:, 0, :, :width], seen[:, :-1, :, of_x], seen[..., of_x.stop :] = output, x, 1
        gates = x.new_empty(clients, steps, rows, 4 * width)
        doubled = x.new_empty(steps + 1, clients, rows, width)  # twice the memory
        squashed = x.new_empty(steps, clients, rows, width)  # its tanh
        torch.add(memory, memory, out=doubled[0])
        outputs, product = seen[:, 1:, :, :width], x.new_empty(clients, rows, 4 * width)
        by_step = (
            *(each.unbind() for each in (doubled[:-1], doubled[1:], squashed)),
            *(each.unbind(1) for each in (seen[:, :-1], outputs, gates, *gates.chunk(4, -1))),
        )
        for last, now, tanh, given, shown, all_four, *gate in zip(*by_step, strict=True):
            torch.sigmoid(torch.bmm(given, scaled, out=product), out=all_four)
            torch.add(minus_one, gate[2], alpha=2, out=gate[2])
            torch.mul(gate[1], last, out=now).addcmul_(gate[0], gate[2], value=2)
            torch.add(minus_one, torch.sigmoid(now, out=tanh), alpha=2, out=tanh)
            torch.mul(gate[3], tanh, out=shown)
        ctx.save_for_backward(weight, seen, gates, doubled, squashed)
        return outputs.contiguous(), doubled[-1] / 2

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *descents: Tensor) -> tuple[Tensor | None, ...]:
        """The descents on the gates take the gates' place, as those are in the cache by then."""
        weight, seen, gates, doubled, squashed = ctx.saved_tensors
        on_memory, width = descents[1].clone(), doubled.shape[-1]
        on_output, work = torch.zeros_like(on_memory), torch.empty_like(on_memory)
        of_output, half = weight[..., :width].contiguous(), gates.new_tensor(0.5)
        sigmoid, tanh = _aten.sigmoid_backward.grad_input, _aten.tanh_backward.grad_input
        by_step = (
            *(each.unbind() for each in (doubled[:-1], squashed)),
            *(each.unbind(1) for each in (descents[0], gates, *gates.chunk(4, -1))),
        )
        for last, squash, given, all_four, *gate in reversed([*zip(*by_step, strict=True)]):
            on_memory.addcmul_(tanh(on_output.add_(given), squash, grad_input=work), gate[3])
            sigmoid(on_output.mul_(squash), gate[3], grad_input=gate[3])
            torch.mul(on_memory, gate[0], out=work)
            sigmoid(torch.mul(on_memory, gate[2], out=on_output), gate[0], grad_input=gate[0])
            tanh(work, gate[2], grad_input=gate[2])
            torch.mul(on_memory, last, out=work).mul_(half)
            on_memory.mul_(gate[1])
            sigmoid(work, gate[1], grad_input=gate[1])
            torch.bmm(all_four, of_output, out=on_output)
        on_gates, on_x = gates.flatten(1, 2), None
        if ctx.needs_input_grad[0]:
            on_x = torch.bmm(on_gates, weight[..., ctx.of_x]).view(*gates.shape[:3], -1)
        return on_x, on_output, on_memory, torch.bmm(on_gates.mT, seen[:, :-1].flatten(1, 2))
