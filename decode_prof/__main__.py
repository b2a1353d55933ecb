"""`python -m decode_prof`, the same as `decode-prof`."""

import gc
import sys

from decode_prof import cli


def main() -> None:
    status = cli.as_process()
    gc.freeze()  # spares the interpreter a last search for garbage, which is 5% of a short command
    sys.exit(status)


if __name__ == "__main__":
    main()
