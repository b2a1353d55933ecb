"""`python -m decode_prof`, the same as `decode-prof`."""

import sys

from decode_prof.cli import main

if __name__ == "__main__":
    sys.exit(main())
