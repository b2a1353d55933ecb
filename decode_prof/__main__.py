"""`python -m decode_prof`, the same as `decode-prof`."""

import sys

from decode_prof import cli


def main() -> None:
    sys.exit(cli.as_process())


if __name__ == "__main__":
    main()
