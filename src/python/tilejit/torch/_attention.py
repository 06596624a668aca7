"""Attention, forward: on contiguous keys and on a paged KV cache."""

from typing import Any

import torch
from torch import Tensor

from .._native import Error, Operation, PositionalOperation
from ._autocast import autocast, is_autocast_on
from ._dispatch import is_unobserved, needs_gradient, require_plain

_Results = tuple[Tensor, Tensor | None]
_SIDE_INPUTS = ["k_scale", "v_scale", "sinks", "key_ranges", "block_mask"]
_OPTIONS = {"causal": "bool", "window": "int", "chunk": "int", "soft_cap": "float", "mask_block": "int"}


def _results(q: Tensor, k: Tensor, v: Tensor, *rest: object) -> _Results:
    """A transposed view of BSHD gives another."""
    like = q if q.shape[-1:] == v.shape[-1:] or not v.ndim or not q.ndim else q[..., : v.shape[-1]]
    return torch.empty_like(like), q.new_empty(q.shape[:-1], dtype=torch.float32) if rest[-1] else None


def _as_tensors(out: Tensor, logs: Tensor | None) -> tuple[Tensor, Tensor]:
    """An operator can't return None."""
    return out, out.new_empty(0, dtype=torch.float32) if logs is None else logs


def zero_results_if_packed(query_starts: Tensor | None, *results: Tensor | None) -> None:
    """Only the GPU knows which rows are in no sequence."""
    for result in results if query_starts is not None else ():
        if result is not None:
            result.zero_()


class _Kind:
    """One operation and its operator, which takes the tensors, the options, `scale` and `log_sum_exp`."""

    def __init__(self, name: str, required: list[str], optional: list[str], options: dict[str, str]) -> None:
        self.name, self.tensors = name, ["q", "k", "v", *required, *optional]
        self.names = [*self.tensors, *options]
        kinds = {each: "Tensor?" if each in optional else "Tensor" for each in self.tensors} | options
        self.schema = ", ".join(f"{kind} {each}" for each, kind in kinds.items())
        self._operation = PositionalOperation(name, ["out", "log_sum_exp", *self.names, "scale"])
        self._starts = self.names.index("query_starts") if "query_starts" in optional else None
        self.operator = torch.library.custom_op(
            f"tilejit::{name}",
            lambda *values: _as_tensors(*self._launch(*values)),
            mutates_args=(),
            schema=f"({self.schema}, float? scale, bool log_sum_exp) -> (Tensor, Tensor)",
        )
        self.operator.register_fake(lambda *values: _as_tensors(*_results(*values)))

    def _launch(self, *values: Any) -> _Results:
        scale = values[-2]
        if scale == 0:  # which the operation would take for the default
            raise Error(f"{self.name}: scale is 0, but it must be positive, or None for the usual one.")
        out, logs = _results(*values)
        if self._starts is not None:
            zero_results_if_packed(values[self._starts], out, logs)
        self._operation(out, logs, *values[:-2], None if scale is None else float(scale))
        return out, logs

    def call(self, log_sum_exp: bool, scale: float | None, tensors: tuple[Tensor | None, ...], *options: object) -> Any:
        if is_unobserved(*tensors):
            out, logs = self._launch(*tensors, *options, scale, log_sum_exp)
        else:
            require_plain(self.name, **dict(zip(self.tensors, tensors, strict=True)))
            out, logs = self.operator(*tensors, *options, scale, log_sum_exp or needs_gradient(*tensors))
        return (out, logs) if log_sum_exp else out


CONTIGUOUS = _Kind("attention", [], ["query_starts", "key_starts", "lengths", "mask", *_SIDE_INPUTS], _OPTIONS)
_PAGED = _Kind(
    "paged_attention",
    ["block_table", "lengths"],
    ["query_starts", "plan", *_SIDE_INPUTS],
    _OPTIONS | {"batch_invariant": "bool"},
)
_DECODE = _Kind("paged_decode", ["block_table", "lengths"], [], {})


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool = False,
    window: int = 0,
    chunk: int = 0,
    scale: float | None = None,
    soft_cap: float | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    query_starts: Tensor | None = None,
    key_starts: Tensor | None = None,
    lengths: Tensor | None = None,
    mask: Tensor | None = None,
    key_ranges: Tensor | None = None,
    block_mask: Tensor | None = None,
    mask_block: int = 128,
    log_sum_exp: bool = False,
) -> Any:
    """`softmax(scale * q @ k.mT) @ v`; with `log_sum_exp`, a pair. `causal` aligns the last query with the last key."""
    if is_autocast_on():
        q, k, v = autocast(q, k, v)
    tensors = q, k, v, query_starts, key_starts, lengths, mask, k_scale, v_scale, sinks, key_ranges, block_mask
    return CONTIGUOUS.call(log_sum_exp, scale, tensors, causal, window, chunk, soft_cap or 0.0, mask_block)


def paged_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    query_starts: Tensor | None = None,
    causal: bool = True,
    window: int = 0,
    chunk: int = 0,
    scale: float | None = None,
    soft_cap: float | None = None,
    sinks: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    key_ranges: Tensor | None = None,
    block_mask: Tensor | None = None,
    mask_block: int = 128,
    plan: Tensor | None = None,
    batch_invariant: bool = False,
    log_sum_exp: bool = False,
) -> Any:
    """Attention of q [tokens, heads, size] over a paged KV cache, whose `lengths` count those tokens too.

    Without `query_starts`, each sequence has one query. With `log_sum_exp`, the result is a pair.
    """
    tensors = q, k, v, block_table, lengths, query_starts, plan, k_scale, v_scale, sinks, key_ranges, block_mask
    options = causal, window, chunk, soft_cap or 0.0, mask_block, batch_invariant
    return _PAGED.call(log_sum_exp, scale, tensors, *options)


def paged_decode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    log_sum_exp: bool = False,
) -> Any:
    """Attention of one query for each sequence over a paged cache; with `log_sum_exp`, a pair."""
    return _DECODE.call(log_sum_exp, scale, (q, k, v, block_table, lengths))


_PLAN = Operation("plan_attention")


def _launch_plan(
    q: Tensor, k: Tensor, v: Tensor, block_table: Tensor, lengths: Tensor, query_starts: Tensor | None, window: int,
    chunk: int, batch_invariant: bool
) -> Tensor:  # fmt: skip
    values: dict[str, Any] = {"q": q, "k": k, "v": v, "block_table": block_table, "lengths": lengths}
    values |= {"query_starts": query_starts, "window": window, "chunk": chunk, "batch_invariant": batch_invariant}
    plan = lengths.new_zeros(_PLAN.output_shape(**values), dtype=torch.int32)
    _PLAN(**values, plan=plan)
    return plan


_plan = torch.library.custom_op("tilejit::plan_attention", _launch_plan, mutates_args=())
_plan.register_fake(lambda q, *_: q.new_empty((torch.library.get_ctx().new_dynamic_size(min=2), 8), dtype=torch.int32))


def plan_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    query_starts: Tensor | None = None,
    window: int = 0,
    chunk: int = 0,
    batch_invariant: bool = False,
) -> Tensor:
    """The `plan` for `paged_attention` in every layer of a step. Only the shapes of `q`, `k` and `v` matter."""
    arguments = q, k, v, block_table, lengths, query_starts, window, chunk, batch_invariant
    if is_unobserved(q, k, v, block_table, lengths, query_starts):
        return _launch_plan(*arguments)
    require_plain("plan_attention", q=q, k=k, v=v, block_table=block_table, lengths=lengths, query_starts=query_starts)
    plan: Tensor = _plan(*arguments)
    return plan
