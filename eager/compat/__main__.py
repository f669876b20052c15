"""``python -m eager.compat script.py [arguments]``: run a MindSpore or Paddle program on ``eager``."""

import os
import runpy
import sys

from eager.compat import install

USAGE = "usage: python -m eager.compat (script.py | -m module) [arguments]"


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    if arguments[:1] == ["-m"] and arguments[1:]:
        install()
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return
    if not arguments or not os.path.exists(arguments[0]):
        sys.exit(f"there is no file {arguments[0]!r}\n{USAGE}" if arguments else USAGE)
    install()
    sys.argv = arguments
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
    runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
