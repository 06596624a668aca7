"""How the operators run on DTensors: for one dimension of the mesh, the placements that need no communication.

A rule gives pairs: the outputs' placements, and those of the arguments that it shards. The others are replicated.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

_Choice = tuple[list[Placement], dict[str, Placement]]
_Rule = Callable[..., Iterator[_Choice]]


def _rule_for(name: str, outputs: int = 1) -> Callable[[_Rule], None]:
    operator = getattr(torch.ops.tilejit, name).default
    arguments = operator._schema.arguments

    def register(rule: _Rule) -> None:
        def strategies(*values: Any) -> list[tuple[list[Placement], list[Placement | None]]]:
            given = {argument.name: argument.default_value for argument in arguments}
            given |= dict(zip(given, values, strict=False))

            def place(sharded: dict[str, Placement]) -> list[Placement | None]:
                return [sharded.get(key, Replicate()) if hasattr(given[key], "placements") else None for key in given]

            choices: list[_Choice] = [([Replicate()] * outputs, {}), *rule(**given)]
            return [(results, place(sharded)) for results, sharded in choices]

        register_sharding(operator)(strategies)
        # DTensor remembers its choice by the tensors and the integers, but strings and flags decide it too.
        DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[operator].static_argnum = 0

    return register


def _shard(dim: int, names: str) -> dict[str, Placement]:
    return dict.fromkeys(names.split(), Shard(dim))


def _if_there(is_there: object, placement: Placement) -> Placement:
    """An output that isn't wanted is empty."""
    return placement if is_there else Replicate()


@_rule_for("gemm")
def _gemm(a: Any, b: Any, bias: Any, residual: Any, up: Any, activation: str, **rest: Any) -> Iterator[_Choice]:
    if rest["scaling"] != "none":
        return
    last, is_grouped = a.ndim - 1, rest["group_sizes"] is not None
    is_batched = b.ndim == 3 and not is_grouped
    columns = _shard(b.ndim - 1, "b up") | _shard(b.ndim - 2, "bias up_bias") | _shard(last, "residual")
    yield [Shard(last)], columns
    for dim in range(0 if is_grouped else last):
        yield [Shard(dim)], _shard(dim, "a residual b up bias up_bias" if is_batched and dim == 0 else "a residual")
    if bias is None and residual is None and up is None and activation == "none":
        yield [Partial()], _shard(last, "a") | _shard(b.ndim - 2, "b")


@_rule_for("gemm_backward")
def _gemm_backward(left: Any, **_: Any) -> Iterator[_Choice]:
    last = left.ndim - 1
    yield [Shard(0)], _shard(last, "left")
    yield [Shard(1)], _shard(last, "right")
    for dim in range(last):
        yield [Partial()], _shard(dim, "left right")


@_rule_for("grouped_gemm_backward")
def _grouped_gemm_backward(**_: Any) -> Iterator[_Choice]:
    yield [Shard(1)], _shard(1, "a")
    yield [Shard(2)], _shard(1, "out_gradient")


@_rule_for("activate")
def _activate(x: Any, **_: Any) -> Iterator[_Choice]:
    for dim in range(x.ndim):
        yield [Shard(dim)], _shard(dim, "x up")


@_rule_for("activate_backward", 2)
def _activate_backward(x: Any, up: Any, **_: Any) -> Iterator[_Choice]:
    for dim in range(x.ndim):
        yield [Shard(dim), _if_there(up is not None, Shard(dim))], _shard(dim, "x up out_gradient")


def _add_row_rule(name: str, results: int, statistics: int) -> None:
    @_rule_for(name, results + statistics)
    def rule(x: Any, saves: bool = True, **_: Any) -> Iterator[_Choice]:
        for dim in range(x.ndim - 1):
            yield [Shard(dim)] * results + [_if_there(saves, Shard(dim))] * statistics, _shard(dim, "x addend")


def _add_row_gradient_rule(name: str, sums: list[str]) -> None:
    @_rule_for(name, 1 + len(sums))
    def rule(x: Any, **rest: Any) -> Iterator[_Choice]:
        for dim in range(x.ndim - 1):
            over_rows = [_if_there(rest[wanted], Partial()) for wanted in sums]
            yield [Shard(dim), *over_rows], _shard(dim, "x mean rstd out_gradient")


_add_row_rule("softmax", 1, 0)
_add_row_rule("rms_norm", 1, 1)
_add_row_rule("add_rms_norm", 2, 1)
_add_row_rule("layer_norm", 1, 2)
_add_row_gradient_rule("rms_norm_backward", ["for_weight"])
_add_row_gradient_rule("layer_norm_backward", ["for_weight", "for_bias"])


def _attention_splits(q: Any, k: Any, query_starts: Any, **rest: Any) -> Iterator[tuple[int, dict[str, Placement]]]:
    """By sequences, or by heads where every rank gets whole groups of them."""
    for dim in (0, 1):
        if (query_starts is not None) if dim == 0 else k.shape[1] % q.mesh.size() != 0:
            continue
        inputs = _shard(dim, "q k v out logs out_gradient logs_gradient")
        inputs |= _shard(0, "lengths key_ranges" if dim == 0 else "sinks")
        for name, its_dim in (
            ("mask", dim),
            ("block_mask", dim),
            *((scale, 0) for scale in ("k_scale", "v_scale") if dim == 1),
        ):
            if rest.get(name) is not None and rest[name].ndim > 0 and rest[name].shape[its_dim] > 1:
                inputs[name] = Shard(its_dim)
        yield dim, inputs


@_rule_for("attention", 2)
def _attention(log_sum_exp: bool, **given: Any) -> Iterator[_Choice]:
    for dim, inputs in _attention_splits(**given):
        yield [Shard(dim), _if_there(log_sum_exp, Shard(dim))], inputs


@_rule_for("attention_backward", 4)
def _attention_backward(**given: Any) -> Iterator[_Choice]:
    for dim, inputs in _attention_splits(**given):
        of_sinks = _if_there(given["sinks"] is not None, Partial() if dim == 0 else Shard(0))
        yield [Shard(dim), Shard(dim), Shard(dim), of_sinks], inputs


@_rule_for("rope", 2)
def _rope(q: Any, k: Any, **_: Any) -> Iterator[_Choice]:
    yield [Shard(0), Shard(0)], _shard(0, "q k positions")
    if min(q.shape[1], k.shape[1]) % q.mesh.size() == 0:
        yield [Shard(1), Shard(1)], _shard(1, "q k")
