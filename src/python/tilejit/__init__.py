"""Launches tilejit's kernels on the caller's arrays, without copies::

    tilejit.Operation("softmax")(x=x, out=y)
    tilejit.Function("softmax", dtype="f16", N=4096)(x, y)

`tilejit.torch` has the ready operations as PyTorch operators.
"""

from ._library import load_plugin, open_wheel_nvrtcs, prefix, simulate
from ._native import Bundle, Error, Function, Operation, wait_for_background
from ._values import View

__all__ = [
    "Bundle",
    "Error",
    "Function",
    "Operation",
    "View",
    "load_plugin",
    "prefix",
    "simulate",
    "wait_for_background",
]

open_wheel_nvrtcs()
