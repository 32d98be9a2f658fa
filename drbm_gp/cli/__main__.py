"""`python -m drbm_gp.cli`."""

import sys

from drbm_gp.cli import main

if __name__ == "__main__":
    sys.exit(main())
