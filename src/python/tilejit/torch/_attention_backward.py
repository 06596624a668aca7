"""The gradients of attention on contiguous keys."""

from typing import Any

import torch
from torch import Tensor

from .._native import PositionalOperation
from ._attention import CONTIGUOUS, zero_results_if_packed

_SAVED = ["out", "logs", "out_gradient", "logs_gradient"]
_GRADIENTS = ["q_gradient", "k_gradient", "v_gradient", "sink_gradient"]
_BACKWARD = PositionalOperation(
    "attention_backward",
    [
        *_GRADIENTS,
        "deterministic",
        "out",
        "log_sum_exp",
        "out_gradient",
        "log_sum_exp_gradient",
        "scale",
        *CONTIGUOUS.names,
    ],
)
_SINKS, _STARTS = CONTIGUOUS.names.index("sinks"), CONTIGUOUS.names.index("query_starts")


def _empty_gradients(*values: Any) -> tuple[Tensor, ...]:
    inputs = values[len(_SAVED) + 1 :]
    q, k, v, sinks = *inputs[:3], inputs[_SINKS]
    return *map(torch.empty_like, (q, k, v)), q.new_empty(0) if sinks is None else torch.empty_like(sinks)


def _launch(*values: Any) -> tuple[Tensor, ...]:
    *gradients, of_sinks = _empty_gradients(*values)
    inputs = values[len(_SAVED) + 1 :]
    zero_results_if_packed(inputs[_STARTS], *gradients)
    _BACKWARD(
        *gradients, None if inputs[_SINKS] is None else of_sinks, torch.are_deterministic_algorithms_enabled(), *values
    )
    return *gradients, of_sinks


_backward = torch.library.custom_op(
    "tilejit::attention_backward",
    _launch,
    mutates_args=(),
    schema=f"(Tensor out, Tensor logs, Tensor out_gradient, Tensor? logs_gradient, float? scale, {CONTIGUOUS.schema})"
    " -> (Tensor, Tensor, Tensor, Tensor)",
)
_backward.register_fake(_empty_gradients)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *rest, ctx.scale, has_logs = inputs
    ctx.options = rest[len(CONTIGUOUS.tensors) :]
    ctx.save_for_backward(output[0], output[1] if has_logs else None, *rest[: len(CONTIGUOUS.tensors)])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, of_out: Tensor | None, of_logs: Tensor | None) -> tuple[Tensor | None, ...]:
    out, logs, *tensors = ctx.saved_tensors
    if logs is None:  # The graph was traced without gradients.
        logs, of_logs = CONTIGUOUS.operator(*tensors, *ctx.options, ctx.scale, True)[1], None
    # The gradient of a sum has strides of 0, which would take the slow loads.
    of_out = torch.zeros_like(out) if of_out is None else of_out if of_out.stride(-1) == 1 else of_out.contiguous()
    *of_qkv, of_sinks = _backward(out, logs, of_out, of_logs, ctx.scale, *tensors, *ctx.options)
    gradients = [*of_qkv, *[None] * (len(CONTIGUOUS.names) - 3)]
    gradients[_SINKS] = None if tensors[_SINKS] is None else of_sinks
    return *gradients, None, None


CONTIGUOUS.operator.register_autograd(_gradients, setup_context=_save)
