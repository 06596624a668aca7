"""Shapes outside the other suites, by their methods: odd sizes, dynamic M and small batches."""

import dataclasses

from gemm_tools import run_products
from method import run_contests
from options import Options
from report import Report
from suites import attention, decode, gemm, rows

_AWKWARD = (
    "2048x50257x768,1800x6400x1600,8192x8192x256,4096x11008x4096,3500x3584x3584,5000x5120x13824,3000x3000x3000,"
    "7000x1280x5120,900x4096x11008,768x768x16384,264x4096x4096,64x4096x14336,1x4096x4096,1x1024x4096"
)
_PLAIN = "layout=NT triton=no"
_DYNAMIC = ",".join(f"{m}x4096x4096" for m in (8, 100, 264, 700, 1000, 1500, 2500, 3976, 4096))
_ROWS = "524288x128,65536x768,16384x4095,4096x32001,2048x50257,1024x128256,1024x151937,512x262144"
_ATTENTION = "4x16x4096x96,4x8x4096x256,3x24x3000x128"

# A later setting replaces an earlier one.
_PRODUCTS = {
    "awkward": f"{gemm.CASES['gemm']} {_PLAIN} shape={_AWKWARD}",
    "dynamic": f"{gemm.CASES['gemm']} {_PLAIN} shape={_DYNAMIC} dynamic_m=yes",
}
_OTHERS = {
    "rows": (rows.CASES, _ROWS, [rows.rms, rows.layer, rows.softmax]),
    "attention": (attention.CASES, _ATTENTION, [attention.full, attention.causal]),
    "decode": (decode.CASES, "1x512,2x1024,4x512,16x256,8x2048,4x8192,64x1024", [decode.decode]),
}
CASES = {**gemm.CASES, **rows.CASES, **attention.CASES, **decode.CASES}


def run(options: Options, report: Report) -> None:
    untuned = dataclasses.replace(options, tuned=False)
    for name, settings in _PRODUCTS.items():
        run_products(f"outside {name}", {"gemm": settings}, [gemm.gemm], untuned, report)
    for name, (cases, shapes, makers) in _OTHERS.items():
        reshaped = {case: f"{settings} shape={shapes}" for case, settings in cases.items()}
        run_contests(f"outside {name}", reshaped, makers, options, report)
