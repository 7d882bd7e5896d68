"""Recurrent layers, written out step by step, since vmap cannot map torch's fused ones."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from raysim.models.spec import Mask
from raysim.training.stacked.mapped.axis import Axis
from raysim.training.stacked.mapped.dense import through
from raysim.training.stacked.mapped.draws import noise_for
from raysim.training.stacked.mapped.lstm import lstm, one_by_one

_FEW_WEIGHTS = 2**15  # With more, torch's own LSTM for each client is the faster.
State = tuple[Tensor, ...]  # [clients, rows, width] each: the output, and an LSTM's memory
# The next state, from the last one and what linear layers made of the input and of the last output.
Cell = Callable[[State, Tensor, Tensor], State]


def _tanh(x: Tensor) -> Tensor:
    """On some CPUs, torch's own takes ten times as long as its sigmoid."""
    return (x * 2).sigmoid() * 2 - 1


def _lstm(state: State, new: Tensor, old: Tensor) -> State:
    taken, kept, candidate, shown = (new + old).chunk(4, -1)
    memory = (kept.sigmoid() * state[1]).addcmul(taken.sigmoid(), _tanh(candidate))
    return shown.sigmoid() * _tanh(memory), memory


def _gru(state: State, new: Tensor, old: Tensor) -> State:
    sizes = [2 * state[0].shape[-1], state[0].shape[-1]]
    (new_gates, new), (old_gates, old) = new.split(sizes, -1), old.split(sizes, -1)
    reset, kept = (new_gates + old_gates).sigmoid().chunk(2, -1)
    return (_tanh(new.addcmul(reset, old)).lerp(state[0], kept),)


def _plain_tanh(state: State, new: Tensor, old: Tensor) -> State:
    return (_tanh(new + old),)


def _plain_relu(state: State, new: Tensor, old: Tensor) -> State:
    return ((new + old).relu(),)


LAYERS: dict[object, Cell] = {
    torch.lstm: _lstm,
    torch.gru: _gru,
    torch.rnn_tanh: _plain_tanh,
    torch.rnn_relu: _plain_relu,
}
CELLS: dict[object, Cell] = {
    torch.lstm_cell: _lstm,
    torch.gru_cell: _gru,
    torch.rnn_tanh_cell: _plain_tanh,
    torch.rnn_relu_cell: _plain_relu,
}


def one_step(
    cell: Cell,
    axis: Axis,
    x: Tensor,
    last: Tensor | Sequence[Tensor],
    of_input: Tensor,
    of_output: Tensor,
    *biases: Tensor | None,
) -> Tensor | State:
    state = _shown(axis, last)
    first, second = (None if each is None else axis.shown(each) for each in biases)
    new = through(axis, axis.shown(x), of_input, first)
    state = cell(state, new, through(axis, state[0], of_output, second))
    return state[0] if isinstance(last, Tensor) else state


def layers(
    cell: Cell,
    axis: Axis,
    input: Tensor,
    first: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    depth: int,
    dropout: float,
    training: bool,
    is_bidirectional: bool,
    batch_first: bool,
) -> State | None:
    """The outputs, and then the last state of each layer and direction."""
    if isinstance(has_biases, Sequence):  # The arguments are those for a packed sequence.
        return None
    x = axis.shown(input).transpose(1, 2) if batch_first else axis.shown(input)
    directions, lasts = 1 + is_bidirectional, list[State]()
    firsts = [*zip(*(each.unbind(1) for each in _shown(axis, first)), strict=True)]
    count = len(parameters) // len(firsts)
    for layer in range(depth):
        if layer and training and dropout:
            x = x * noise_for(axis, x, dropout, Mask((0, 1, 2), 1))
        outputs = []
        for backwards in range(directions):
            own = parameters[len(lasts) * count :][:count]
            output, last = _along(
                cell, axis, x.flip(1) if backwards else x, firsts[len(lasts)], own, has_biases
            )
            outputs.append(output.flip(1) if backwards else output)
            lasts.append(last)
        x = torch.cat(outputs, -1) if is_bidirectional else outputs[0]
    states = (torch.stack(each, 1) for each in zip(*lasts, strict=True))
    return x.transpose(1, 2) if batch_first else x, *states


def _along(
    cell: Cell,
    axis: Axis,
    x: Tensor,
    state: State,
    parameters: Sequence[Tensor],
    has_biases: bool,
) -> tuple[Tensor, State]:
    """One layer, first step to last. x and the outputs are [clients, steps, rows, width]."""
    of_input, of_output, *rest = parameters
    first, second = (axis.shown(rest.pop(0)) if has_biases else None for _ in range(2))
    if cell is _lstm and not rest:
        bias = x.new_zeros(axis.size, 4 * state[1].shape[-1])
        if first is not None and second is not None:
            bias = first + second
        weights = axis.shown(of_input), axis.shown(of_output), bias
        run = lstm if weights[0][0].numel() + weights[1][0].numel() <= _FEW_WEIGHTS else one_by_one
        whole, memory = run(x, state[0], state[1], *weights)
        return whole, (whole[:, -1], memory)
    outputs = []
    for new in through(axis, x, of_input, first).unbind(1):
        state = cell(state, new, through(axis, state[0], of_output, second))
        for projection in rest:
            state = (through(axis, state[0], projection), *state[1:])
        outputs.append(state[0])
    return torch.stack(outputs, 1), state


def _shown(axis: Axis, state: Tensor | Sequence[Tensor]) -> State:
    return tuple(map(axis.shown, [state] if isinstance(state, Tensor) else state))
