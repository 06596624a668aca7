"""Our side of each case of the suite `catalogue` agrees with its reference, at a small size in the interpreter.

Usage: catalogue_test.py libbench_catalogue.so
"""

import importlib.util
import sys
import unittest

if importlib.util.find_spec("torch") is None:
    print("PyTorch is missing; ./run pytorch installs it.")
    sys.exit(4)

import torch

import tilejit
from catalogue.case import Case
from catalogue.trials import checked_error
from options import parse_settings
from suites.catalogue import BROKEN_MODULES, KINDS


class CatalogueTest(unittest.TestCase):
    def test_every_module_is_imported(self) -> None:
        self.assertEqual(BROKEN_MODULES, {})

    def test_our_side_is_right(self) -> None:
        Case.device = "cpu"
        for name, kind in KINDS.items():
            with self.subTest(name), tilejit.simulate("interpreter"):
                torch.manual_seed(0)
                case = kind(**next(parse_settings(f"{kind.settings} {kind.small}")))
                self.assertLessEqual(checked_error(case, case.ours(kind.tilings[0]), case.reference()), kind.tolerance)


if __name__ == "__main__":
    tilejit.load_plugin(sys.argv.pop(1))
    unittest.main()
