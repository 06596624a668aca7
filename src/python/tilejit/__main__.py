"""The `tilejit` command of a pip installation."""

import os
import sys

from ._library import prefix, wheel_nvrtcs
from ._native import Error


def main() -> None:
    command = prefix() / "bin/tilejit"
    if not command.exists():
        raise Error(f"there is no {command}. Install tilejit with pip.")
    for path in wheel_nvrtcs()[-1:]:
        os.environ["TILEJIT_NVRTC"] = str(path)
    os.execv(command, ["tilejit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
