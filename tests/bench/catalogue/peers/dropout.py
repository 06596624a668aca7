"""Each thread takes neighbouring vectors of 16 bytes, and starts the generator at its first element."""
# mypy: ignore-errors

from typing import Any

import tilelang
import tilelang.language as T


@tilelang.jit(out_idx=[3])
def dropout(count: int, p: float, vectors: int, threads: int) -> Any:
    each = 8 * vectors

    @T.prim_func
    def main(
        X: T.Tensor((count,), T.bfloat16), seed: T.int64, subsequence: T.int64, Y: T.Tensor((count,), T.bfloat16)
    ) -> None:
        with T.Kernel(T.ceildiv(count, each * threads), threads=threads) as block:
            x = T.alloc_local((each,), T.bfloat16)
            first = (block * threads + T.get_thread_binding()) * each
            for j in T.vectorized(each):
                x[j] = X[first + j]
            T.rng_init(seed, subsequence, first)
            for j in T.unroll(each):
                bits = T.rng_rand()
                x[j] = T.if_then_else(bits < T.uint32(int(p * 2**32)), 0.0, T.cast(x[j], T.float32) * (1 / (1 - p)))
            for j in T.vectorized(each):
                Y[first + j] = x[j]

    return main
