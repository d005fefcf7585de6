"""The most that jaxnet accepts, so that a wrong file or number is refused before it fills the memory.

Each lies well above any real use. `docs/checking.md` lists them.
"""

from typing import NamedTuple

from jaxnet.errors import JaxnetError, StrPath


class Limit(NamedTuple):
    most: int
    unit: str
    cure: str

    def excess(self, count: int) -> str | None:
        """The end of a sentence about what has `count`, if that is too many."""
        if count <= self.most:
            return None
        return f"has {count:,} {self.unit}, and the limit is {self.most:,}; {self.cure}"

    def enforce(self, count: int, subject: str, file: StrPath | None, line: int | None = None) -> None:
        if cause := self.excess(count):
            raise JaxnetError(f"{subject} {cause}", file, line)


_WRONG_FILE, _SLIP = "check that it is the right file", "look for a number with a digit too many"

CFG_BYTES = Limit(2**20, "bytes", _WRONG_FILE)
TEXT_BYTES = Limit(2**24, "bytes", _WRONG_FILE)
BULK_BYTES = Limit(2**30, "bytes", f"{_WRONG_FILE}, or split it")
LINE_LENGTH = Limit(100_000, "characters", f"{_WRONG_FILE}, with one entry on each line")
BOXES = Limit(50_000, "boxes", "cut the image into tiles")
PIXELS = Limit(178_956_970, "pixels", "scale it down")  # where Pillow's own refusal starts
LAYERS = Limit(2_000, "layers", "shorten it")
PARAMETERS = Limit(10**9, "parameters", _SLIP)
MAP_VALUES = Limit(10**9, "values for one image", _SLIP)
BATCH_VALUES = Limit(10**10, "input values in a batch", _SLIP)
WINDOW = Limit(128, "pixels on a side", "train the cascade on smaller samples")
TREES = Limit(20_000, "trees", _WRONG_FILE)
NODES = Limit(15, "nodes", "train the cascade with a lower depth")

# For cfg keys, in whichever section. Darknet reads any other whole number into 32 bits.
KEYS = {"batch": 2**20, "subdivisions": 2**20, "time_steps": 2**20, "classes": 10**6, "max": BOXES.most}
KEYS |= dict.fromkeys(("size", "stride", "stride_x", "stride_y", "dilation", "padding", "num"), 1024)
ANY_KEY = 2**31 - 1
