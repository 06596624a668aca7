"""One block for each row: an online softmax, and a second pass that runs backwards to find the row in L2."""
# mypy: ignore-errors

import math
from typing import Any

import tilelang
import tilelang.language as T

LOG2_E = math.log2(math.e)


@tilelang.jit(out_idx=[2, 3], pass_configs={tilelang.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def cross_entropy(rows: int, vocabulary: int, chunk: int, threads: int) -> Any:
    steps = math.ceil(vocabulary / chunk)

    @T.prim_func
    def main(
        Logits: T.Tensor((rows, vocabulary), T.bfloat16),
        Labels: T.Tensor((rows,), T.int32),
        Losses: T.Tensor((rows,), T.float32),
        Gradient: T.Tensor((rows, vocabulary), T.bfloat16),
    ) -> None:
        with T.Kernel(rows, threads=threads) as row:
            logits = T.alloc_fragment((chunk,), T.bfloat16)
            x = T.alloc_fragment((chunk,), T.float32)
            peak = T.alloc_fragment((1,), T.float32)
            old_peak = T.alloc_fragment((1,), T.float32)
            part = T.alloc_fragment((1,), T.float32)
            total = T.alloc_fragment((1,), T.float32)
            label = Labels[row]

            T.fill(peak, -T.infinity(T.float32))
            T.clear(total)
            for step in T.serial(steps):
                T.copy(Logits[row, step * chunk], logits)
                for j in T.Parallel(chunk):
                    inside = step * chunk + j < vocabulary
                    x[j] = T.if_then_else(inside, T.cast(logits[j], T.float32), -T.infinity(T.float32))
                T.copy(peak, old_peak)
                T.reduce_max(x, peak, dim=0, clear=False)
                for j in T.Parallel(chunk):
                    x[j] = T.exp2(x[j] * LOG2_E - peak[0] * LOG2_E)
                T.reduce_sum(x, part, dim=0)
                total[0] = total[0] * T.exp2((old_peak[0] - peak[0]) * LOG2_E) + part[0]

            shift = T.if_then_else(label < 0, T.infinity(T.float32), peak[0] * LOG2_E + T.log2(total[0]))
            if T.get_thread_binding() == 0:
                Losses[row] = T.if_then_else(label < 0, 0.0, shift / LOG2_E - Logits[row, T.max(label, 0)])
            for step in T.serial(steps):
                first = (steps - 1 - step) * chunk
                T.copy(Logits[row, first], logits)
                for j in T.Parallel(chunk):
                    weight = T.exp2(T.cast(logits[j], T.float32) * LOG2_E - shift)
                    logits[j] = weight - T.if_then_else(first + j == label, 1.0, 0.0)
                T.copy(logits, Gradient[row, first])

    return main
