"""The most that jaxnet accepts, so that a wrong file or number is refused before it fills the memory.

Each lies well above any real use. `docs/checking.md` lists them.
"""

from typing import NamedTuple

from jaxnet.errors import JaxnetError, StrPath


class Limit(NamedTuple):
    """The largest count that is accepted, what is counted, and what to do about more."""

    most: int
    unit: str
    cure: str

    def excess(self, count: int) -> str | None:
        """Returns `has <count> <unit>, and the limit is ...` if `count` is too many, else None."""
        if count <= self.most:
            return None
        return f"has {count:,} {self.unit}, and the limit is {self.most:,}; {self.cure}"

    def enforce(self, count: int, subject: str, file: StrPath | None, line: int | None = None) -> None:
        """Raises if `count` is too many. `subject` opens the message, as in `the label file`."""
        if cause := self.excess(count):
            raise JaxnetError(f"{subject} {cause}", file, line, kind=f"too many {self.unit}")


_WRONG_FILE = "check that it is the right file"
_TYPO = "look for a number with a digit too many"

CFG_BYTES = Limit(2**20, "bytes", _WRONG_FILE)
TEXT_BYTES = Limit(2**24, "bytes", _WRONG_FILE)
BULK_BYTES = Limit(2**30, "bytes", f"{_WRONG_FILE}, or split it")
ZIP_BYTES = Limit(2**34, "bytes", "unpack it yourself if you trust it, and give the folder")
ZIP_FILES = Limit(2_000_000, "files", ZIP_BYTES.cure)
UNNAMED_CLASSES = Limit(100_000, "classes", _TYPO)
LINE_LENGTH = Limit(100_000, "characters", f"{_WRONG_FILE}, with one entry on each line")
BOXES = Limit(50_000, "boxes", "cut the image into tiles")
PIXELS = Limit(178_956_970, "pixels", "scale it down")  # where Pillow's own refusal starts
INPUT_SIDE = Limit(4096, "pixels on a side", "take less; find small objects with `detect --tile`")
LAYERS = Limit(2_000, "layers", "shorten it")
PARAMETERS = Limit(10**9, "parameters", _TYPO)
FEATURE_MAP_VALUES = Limit(10**9, "values for one image", _TYPO)  # of the feature maps
BATCH_VALUES = Limit(10**10, "input values in a batch", _TYPO)
WINDOW = Limit(128, "pixels on a side", "train the cascade on smaller samples")
TREES = Limit(20_000, "trees", _WRONG_FILE)
NODES = Limit(15, "nodes", "train the cascade with a lower depth")

# The largest whole number for a cfg key, in whichever section.
KEYS = {
    **dict.fromkeys(("batch", "subdivisions", "time_steps"), 2**20),
    "classes": 10**6,
    "max": BOXES.most,
    **dict.fromkeys(("size", "stride", "stride_x", "stride_y", "dilation", "padding", "num"), 1024),
}
ANY_KEY = 2**31 - 1  # Darknet reads any other whole number into 32 bits
