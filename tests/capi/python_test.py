"""The Python module and a plugin, on host memory. Usage: python_test.py PATH/libbench_plain.so"""

import array
import ast
import contextlib
import copy
import gc
import math
import statistics
import subprocess
import sys
import threading
import types
import unittest
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path

import tilejit

PLUGIN = Path(sys.argv.pop(1))
DEVICES = ("interpreter", "sim:sm_90a", "sim:sm_80")
F16_BITS = {-1: 0xBC00, 0: 0, 1: 0x3C00, 2: 0x4000}


def view(values: array.array, *shape: int, device: str = "interpreter") -> tilejit.View:
    return tilejit.View(values.buffer_info()[0], {"f": "f32", "H": "f16"}[values.typecode], shape, device=device)


def foreign(values: array.array, **entries: object) -> object:
    interface = {"data": (values.buffer_info()[0], False), "typestr": "<f4"} | entries
    return types.SimpleNamespace(__array_interface__=interface)


def floats(values: Iterable[float]) -> array.array:
    return array.array("f", values)


def blank(count: int) -> array.array:
    return floats([math.nan] * count)


class PythonTest(unittest.TestCase):
    def assert_close(self, actual: Sequence[float], expected: Sequence[float]) -> None:
        for a, e in zip(actual, expected, strict=True):
            self.assertAlmostEqual(a, e, delta=1e-5)

    def test_gemm_relu(self) -> None:
        m, n, k = 20, 24, 72
        a, b = [i * i % 7 % 4 - 1 for i in range(m * k)], [i * i % 11 % 3 - 1 for i in range(k * n)]
        expected = [max(sum(a[i * k + s] * b[s * n + j] for s in range(k)), 0) for i in range(m) for j in range(n)]
        left, right = (array.array("H", map(F16_BITS.get, values)) for values in (a, b))
        tiles = {"tile_m": 64, "tile_n": 32, "tile_k": 32, "stages": 2, "threads": 128}
        kernel = tilejit.Function("gemm_relu", M=m, N=n, K=k, out="f32", **tiles)
        self.assertIn("wgmma.mma_async", kernel.source("sm_90a"))
        self.assertGreater(len(set(expected)), 5)
        for device in DEVICES:
            c = blank(m * n)
            kernel(view(left, m, k, device=device), view(right, k, n, device=device), view(c, m, n, device=device))
            self.assertEqual(c.tolist(), expected)

    def test_norms(self) -> None:
        m, n = 3, 40
        x, gamma, beta = floats(map(math.sin, range(m * n))), floats(range(-n // 2, n // 2)), floats([0.5] * n)
        rows = [x[i * n : (i + 1) * n] for i in range(m)]
        means, rstds = [statistics.fmean(row) for row in rows], [1 / statistics.pstdev(row) for row in rows]
        for device in DEVICES:
            y, mean, rstd = blank(m * n), blank(m), blank(m)
            x_view, y_view = view(x, m, n, device=device), view(y, m, n, device=device)
            tilejit.Function("rms_resident", N=n, rows=2, eps=0.0, dtype="f32")(x_view, y_view)
            self.assert_close(y, [value * math.sqrt(n) / math.hypot(*row) for row in rows for value in row])

            vectors = [view(values, len(values), device=device) for values in (gamma, beta, mean, rstd)]
            layer_norm = tilejit.Function("plain_layer_norm", M=m, N=n, rows=2, eps=0.0, dtype="f32")
            layer_norm(x_view, *vectors[:2], y_view, *vectors[2:])
            self.assert_close([*mean, *rstd], means + rstds)
            self.assert_close(y, [(x[i] - means[i // n]) * rstds[i // n] * gamma[i % n] + 0.5 for i in range(m * n)])

    def test_a_bound_launch_outlives_what_made_it(self) -> None:
        x, y = floats([4, 9, -4, 9]), blank(2)
        strided = tilejit.View(x.buffer_info()[0], "f32", (1, 2), (4, 2), "interpreter", read_only=True)
        launch = tilejit.Function("rms_resident", N=2, rows=1, eps=0.0, dtype="f32").bind(strided, view(y, 1, 2))
        del strided
        gc.collect()
        launch()
        self.assertEqual(y.tolist(), [1, -1])

    def test_a_bound_launch_in_a_cycle_is_freed(self) -> None:
        x, y = floats([3, 4]), blank(2)
        output = foreign(y, shape=(1, 2))
        with tilejit.simulate("interpreter"):
            output.launch = tilejit.Operation("softmax").bind(x=view(x, 1, 2), out=output)
        launch = weakref.ref(copy.copy(output.launch))
        self.assertIsNotNone(launch())
        del output
        gc.collect()
        self.assertIsNone(launch())

    def test_python_exits_while_daemon_threads_launch(self) -> None:
        program = """if True:
            import array, threading, time, tilejit
            def launch_forever():
                x = array.array("f", [0] * 8)
                rows = [tilejit.View(x.buffer_info()[0] + at, "f32", (1, 4), device="interpreter") for at in (0, 16)]
                while True:
                    tilejit.Operation("softmax")(x=rows[0], out=rows[1])
            for _ in range(2):
                threading.Thread(target=launch_forever, daemon=True).start()
            time.sleep(0.2)
        """
        self.assertEqual(subprocess.run([sys.executable, "-c", program], check=False).returncode, 0)

    def test_a_copy_outlives_its_original(self) -> None:
        kernel = copy.copy(tilejit.Function("softmax", dtype="f32", N=2))
        others = [tilejit.Function("softmax", dtype="f16", N=3) for _ in range(8)]  # would take freed memory
        self.assertNotEqual(kernel.source("sm_80"), others[0].source("sm_80"))
        x = floats([1, 1])
        kernel(view(x, 1, 2), view(x, 1, 2))
        self.assert_close(x, [0.5, 0.5])

    def test_arrays_that_describe_themselves(self) -> None:
        x, y = floats([0, 9, math.log(3), 9]), blank(2)
        softmax = tilejit.Function("softmax", dtype="f32", N=2)  # The ready kernels need no plugin.
        arrays = foreign(x, shape=(1, 2), strides=(16, 8)), foreign(y, shape=(1, 2))
        with tilejit.simulate("sim:sm_80"):
            softmax(*arrays)
            self.assert_close(y, [0.25, 0.75])
            mistakes = {
                "x has strides of": {"strides": (16, 6)},
                "x has a mask": {"mask": arrays[0]},
                "x has the dtype >f4": {"typestr": ">f4"},
            }
            for message, entries in mistakes.items():
                with self.subTest(message), self.assertRaisesRegex(tilejit.Error, message):
                    softmax(foreign(x, shape=(1, 2), **entries), arrays[1])
            with self.assertRaisesRegex(tilejit.Error, "argument out"):
                softmax(arrays[0], foreign(y, shape=(1, 2), data=(y.buffer_info()[0], True)))
        with self.assertRaisesRegex(tilejit.Error, "softmax: argument x is not in GPU memory"):
            softmax(*arrays)

    def test_an_operation_takes_the_names_of_cpp(self) -> None:
        a, b, out = floats([1, 2, 3, 4] * 16), floats([1, -1] * 64), blank(2)
        values = {"a": view(a, 64), "b": view(b, 64, 2), "out": view(out, 2), "bias": None, "tf32": True}
        gemm = tilejit.Operation("gemm")
        gemm(**values, activation="relu", background=True)
        tilejit.wait_for_background()
        self.assertEqual(out.tolist(), [160, 0])

        size = gemm.workspace_bytes(**values, splits=2, tile_k=32)
        memory = blank(size // 4 + 64)
        workspace = tilejit.View(-(-memory.buffer_info()[0] // 256) * 256, "u8", (size,), device="interpreter")
        gemm.bind(**values, splits=2, tile_k=32, workspace=workspace)()
        self.assertEqual(out.tolist(), [160, -160])
        self.assertIn(80, memory)

        result = gemm.tune(**values, tile_m=64, tile_n=16)
        self.assertTrue(all("tile_m=64" in trial.name and not trial.rejection for trial in result.trials))
        self.assertGreater(len(result.trials), 0)

    def test_others_run_during_a_compile(self) -> None:
        compiling = threading.Thread(target=tilejit.Function("gemm", M=512, N=512, K=512).source, args=["sm_90a"])
        self.addCleanup(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(100)  # so that only the module hands the GIL back
        compiling.start()
        self.assertTrue(compiling.is_alive())
        compiling.join()

    def test_the_stub_has_the_modules_names(self) -> None:
        def public(names: Iterable[str]) -> set[str]:
            return {name for name in names if not name.startswith("_")}

        stub = ast.parse((Path(tilejit.__file__).parent / "_native.pyi").read_text())
        declared = {node.name: node for node in stub.body if isinstance(node, ast.ClassDef | ast.FunctionDef)}
        self.assertEqual(set(declared), public(vars(tilejit._native)))
        for name, node in declared.items():
            if isinstance(node, ast.ClassDef):
                methods = [method.name for method in node.body if isinstance(method, ast.FunctionDef)]
                self.assertEqual(public(methods), public(vars(getattr(tilejit._native, name))))

    def test_errors_name_their_cause(self) -> None:
        kernel = tilejit.Function("rms_resident", N=2, rows=1, eps=0.0, dtype="f32")
        x = blank(4)
        huge = view(x, 65536, 32768, 1)
        mistakes = {
            "rms_resident": lambda: tilejit.Function("rms"),
            "width": lambda: tilejit.Function("rms_resident", width=2, rows=1, eps=0.0, dtype="f32"),
            "parameter N .* 64 bits": lambda: tilejit.Function("rms_resident", N=2**64 + 2),
            "argument Y is a list": lambda: kernel(view(x, 1, 2), [1, 2]),
            "Y": lambda: kernel(view(x, 1, 2), view(x, 1, 3)),
            "argument Y has the dtype f24": lambda: kernel(view(x, 1, 2), tilejit.View(0, "f24", (1, 2))),
            "argument Y has the shape": lambda: kernel(view(x, 1, 2), view(x, 1, 4 / 2)),
            "argument Y: .*tpu": lambda: kernel(view(x, 1, 2), view(x, 1, 2, device="tpu")),
            r"argument Y: shape \[-1, 2\]": lambda: kernel(view(x, 1, 2), view(x, -1, 2)),
            "argument Y has the address": lambda: kernel(view(x, 1, 2), tilejit.View(-1, "f32", (1, 2))),
            "has 2147483648 rows": lambda: tilejit.Operation("softmax")(x=huge, out=huge),
            "extra holds None": lambda: tilejit.Operation("gemm")(extra=[None]),
            "stream is a str": lambda: kernel(view(x, 1, 2), view(x, 1, 2), stream="0"),
            "missing.tjb": lambda: tilejit.Bundle("missing.tjb"),
            "strides": lambda: tilejit.View(0, "f32", (1, 2), (1,)),
        }
        for message, mistake in mistakes.items():
            with self.subTest(message), self.assertRaisesRegex(tilejit.Error, message):
                mistake()


if __name__ == "__main__":
    with contextlib.chdir(PLUGIN.parent):
        tilejit.load_plugin(PLUGIN.name)  # which the loader alone would seek only on its own path
    unittest.main()
