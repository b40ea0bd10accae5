"""Host versions of cuDNN's recurrent networks and of CUDA's fused cells. `cpu_fallbacks` says how they are called."""

from __future__ import annotations

from typing import Any

import torch

from ...compat.autograd import without_mkldnn
from .differentiate import gradients
from .dispatch import HOST

_KINDS = ("rnn_relu", "rnn_tanh", "lstm", "gru")


def _run(call: Any, seed: int, values: Any, hidden: Any, cell: Any, *weights: Any) -> Any:
    function, state = getattr(torch, _KINDS[call.mode]), hidden if cell is None else (hidden, cell)
    has_biases = any(weight.dim() == 1 for weight in weights)
    settings = has_biases, call.num_layers, call.dropout, call.train, call.bidirectional
    script_state = torch.get_rng_state()
    try:
        torch.default_generator.manual_seed(seed)  # dropout between layers takes no generator
        with without_mkldnn():
            if call.batch_sizes:
                return function(values, torch.tensor(call.batch_sizes, device=HOST), state, weights, *settings)
            return function(values, state, weights, *settings, call.batch_first)
    finally:
        torch.set_rng_state(script_state)


def network(call: Any) -> Any:
    """Compute a recurrent network on the host.

    The reserve, which the backward pass gets back untouched, carries the seed in each of its bytes.
    """
    seed = call.generator.initial_seed() % 251 if call.dropout and call.generator else 0
    output, hidden, *cell = _run(call, seed, call.input, call.hx, call.cx, *call.weight)
    return output, hidden, cell[0] if cell else None, torch.tensor(seed, dtype=torch.uint8, device=HOST)


def network_backward(call: Any) -> Any:
    seed = int(call.reserve[0]) if call.dropout else 0
    operands = [call.input, call.hx, call.cx, *call.weight]
    return gradients(
        lambda *leaves: _run(call, seed, *leaves), operands, [call.grad_output, call.grad_hy, call.grad_cy]
    )


def _biased(call: Any) -> Any:
    if call.input_bias is None:
        return call.input_gates, call.hidden_gates
    return call.input_gates + call.input_bias, call.hidden_gates + call.hidden_bias


def lstm_cell(call: Any) -> Any:
    entry, forget, candidate, output = torch.add(*_biased(call)).chunk(4, 1)
    gates = entry, forget, candidate, output = entry.sigmoid(), forget.sigmoid(), candidate.tanh(), output.sigmoid()
    cell = forget * call.cx + entry * candidate
    return output * cell.tanh(), cell, torch.cat(gates, 1)


def lstm_cell_backward(call: Any) -> Any:
    entry, forget, candidate, output = call.workspace.chunk(4, 1)
    hidden, cell = (torch.zeros_like(call.cy) if each is None else each for each in (call.grad_hy, call.grad_cy))
    squashed = call.cy.tanh()
    cell = cell + hidden * output * (1 - squashed**2)
    gates = [
        cell * candidate * entry * (1 - entry),
        cell * call.cx * forget * (1 - forget),
        cell * entry * (1 - candidate**2),
        hidden * squashed * output * (1 - output),
    ]
    return torch.cat(gates, 1), cell * forget, torch.cat(gates, 1).sum(0)


def gru_cell(call: Any) -> Any:
    (input_reset, input_update, input_new), (reset, update, hidden_new) = (each.chunk(3, 1) for each in _biased(call))
    reset, update = (input_reset + reset).sigmoid(), (input_update + update).sigmoid()
    new = (input_new + reset * hidden_new).tanh()
    return new + update * (call.hx - new), torch.cat([reset, update, new, call.hx, hidden_new], 1)


def gru_cell_backward(call: Any) -> Any:
    reset, update, new, hidden, hidden_new = call.workspace.chunk(5, 1)
    at_new = call.grad_hy * (1 - update) * (1 - new**2)
    shared = [at_new * hidden_new * reset * (1 - reset), call.grad_hy * (hidden - new) * update * (1 - update)]
    at_input, at_hidden = torch.cat([*shared, at_new], 1), torch.cat([*shared, at_new * reset], 1)
    return at_input, at_hidden, call.grad_hy * update, at_input.sum(0), at_hidden.sum(0)
