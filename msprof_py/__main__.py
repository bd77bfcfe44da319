"""The command's entry point. It imports next to nothing, so that it is there to catch an early Ctrl-C."""

import sys

_INTERRUPTED = 130


def main() -> None:
    try:
        from msprof_py import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)


if __name__ == "__main__":
    main()
