"""`python -m jaxnet`."""

import sys

from jaxnet.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
