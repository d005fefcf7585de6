"""`python -m jaxnet.train`, which equals `python -m jaxnet train`. The function is `jaxnet.fit`."""

import sys

from jaxnet.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
