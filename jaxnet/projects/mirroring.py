"""Whether mirroring an image changes its labels, as it turns a sign for left into one for right.

Flipping is then turned off. It is not made to swap the pair, since Darknet could not train such a cfg.
"""

import logging
import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np

from jaxnet.data.dataset import Dataset
from jaxnet.data.scan import Scan
from jaxnet.formats.instances import Instances
from jaxnet.projects.cfg_changes import CfgChanges

_log = logging.getLogger("jaxnet")

# Words that tell a side even if no class has their opposite. They are spelt as `_words` leaves them.
_SIDES = (
    "left/right links/rechts linke/rechte linker/rechter linkes/rechtes gauche/droite izquierda/derecha "
    "izquierdo/derecho esquerda/direita esquerdo/direito sinistra/destra sinistro/destro lewo/prawo "
    "lewy/prawy lewa/prawa vlevo/vpravo vanster/hoger venstre/højre venstre/høyre vasen/oikea "
    "stanga/dreapta kiri/kanan hidari/migi налево/направо влево/вправо лево/право левыи/правыи левая/правая "
    "ліворуч/праворуч αριστερα/δεξια يسار/يمين שמאל/ימין 左/右 왼쪽/오른쪽 좌회전/우회전 ซ้าย/ขวา "
    "leftward/rightward leftwards/rightwards anticlockwise/clockwise counterclockwise/clockwise"
)
# These count only between two names that are otherwise the same.
_OPPOSITES = (
    "east/west este/oeste est/ouest ost/west 东/西 東/西 port/starboard slash/backslash gauche/droit sol/sag "
    "sola/saga trai/phai bal/jobb 좌/우 l/r lh/rh lt/rt lft/rgt li/re izq/der sx/dx e/w ne/nw se/sw cw/ccw "
    "cw/acw b/d p/q </> (/) [/] {/}"
)
_IDIOMS = re.compile(r"right (whale|of way|angle)|left (luggage|over|behind)|all right|^links$")
_WRITING = re.compile(
    r"\b(text|word|digit|letter|numeral|character|handwriting|ocr)s?\b|speed ?limit|\bnumber \d"
)
_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SYMMETRIC_GLYPHS = set("018AHIMOTUVWXYilovwx")
_ALPHABET_LENGTH = 9  # fewer classes called 1, 2, 3 or a, b, c are only counted off

_CROP_SIDE = 20
_LEAST_BOX_PX = 6
_CROPS_PER_CLASS = 32
_CROPS_PER_CLASS_AND_IMAGE = 4
_MOST_CROPS = 1500
_LEAST_CROPS = 2  # of a class
_CLEARLY_NEARER = 0.85  # a ratio of squared distances
_CHANCE_OF_A_VOTE = 0.15  # between classes that are no mirror images
_CHANCE_OF_A_FALSE_ALARM = 1e-3


def keep_labels_true(changes: CfgChanges, train: Dataset, names: Sequence[str]) -> None:
    """Turns flipping off, and says why, if the class names or the pictures show that it changes a class."""
    if not changes.spec.net_section.flag("flip", True) or changes.is_overridden("flip"):
        return
    reason = reason_in_names(names) if train.names else None
    if not reason and (pair := mirrored_pair(train, len(names))):
        first, second = pair
        reason = f"the pictures of {names[first]!r} are mirror images of those of {names[second]!r}"
    if reason:
        changes.set_net({"flip": 0})
    elif train.shapes and not train.shapes.may_flip:
        changes.set_net({"flip": None})  # a 0 would still hold once the cfg has keypoint_flips
        reason = "the set does not say which keypoints swap sides; --set keypoint_flips= would"
    if reason:
        _log.info("Flipping: off, since %s", reason)


def reason_in_names(names: Sequence[str]) -> str | None:
    """Why classes of these names must not be mirrored, if they must not."""
    by_words = {_words(name): name for name in names}
    sides = _pairs(_SIDES)
    for one, other in (*sides, *_pairs(_OPPOSITES)):
        # A short word must stand alone. A long one may be glued to another, as in `turnleft`.
        is_short = one.isascii() and len(one) < 4
        pattern = re.compile(rf"(?<!\S){re.escape(one)}(?!\S)" if is_short else re.escape(one))
        for words, name in by_words.items():
            opposite = pattern.sub(other, words)
            if opposite != words and opposite in by_words:
                return f"it would turn {name!r} into {by_words[opposite]!r}"

    side_words = {word for pair in sides for word in pair}
    if "wrong" in " ".join(by_words).split():
        side_words.remove("right")
    for words, name in by_words.items():
        if not side_words.isdisjoint(_IDIOMS.sub("", words).split()):
            return f"{name!r} names a side or a direction"
        if _WRITING.search(words):
            return f"{name!r} is writing"
    return "the classes are digits or letters" if _are_glyphs(names) else None


def _pairs(listed: str) -> list[tuple[str, str]]:
    pairs = (pair.partition("/") for pair in listed.split())
    return [(_words(one), _words(other)) for one, _, other in pairs]


def _words(name: str) -> str:
    """The name's words in lower case, without accents, and with spaces between. An arrow is spelt out."""
    spelt = "".join(f" {unicodedata.name(each)} " if _is_symbol(each) else each for each in name)
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", spelt)
    letters = unicodedata.normalize(
        "NFKD", parted.casefold().replace("<-", " left ").replace("->", " right ")
    )
    plain = "".join(each for each in letters if not unicodedata.combining(each))
    return " ".join(re.findall(r"[^\W\d_]+|\d+|[<>()\[\]{}]", plain))


def _is_symbol(character: str) -> bool:
    return not character.isascii() and unicodedata.category(character) in ("So", "Sm")


def _are_glyphs(names: Sequence[str]) -> bool:
    """Whether most names are a number or a single letter, and not just the classes' places in a list."""
    spelt = [
        str(_NUMBER_WORDS.index(name.lower())) if name.lower() in _NUMBER_WORDS else name for name in names
    ]
    glyphs = {name for name in spelt if re.fullmatch(r"[0-9]{1,4}|[^\W_]", name) and not _is_ideograph(name)}
    if len(glyphs) < 2 or len(glyphs) <= len(names) / 2 or glyphs <= _SYMMETRIC_GLYPHS:
        return False
    count = len(glyphs)
    if all(glyph.isascii() and glyph.isdigit() for glyph in glyphs):
        numbers = set(map(int, glyphs))
        is_counted_off = numbers in (set(range(count)), set(range(1, count + 1)))
        return not is_counted_off or max(numbers) in (9, 10)
    is_counted_off = set(map(str.lower, glyphs)) == set(string.ascii_lowercase[:count])
    return not is_counted_off or count >= _ALPHABET_LENGTH


def _is_ideograph(name: str) -> bool:
    """One such character is a whole word, such as `cat`."""
    return unicodedata.east_asian_width(name[0]) == "W"


def mirrored_pair(train: Dataset, classes: int) -> tuple[int, int] | None:
    """Two classes whose objects look like each other's mirror images, if there are such."""
    crops, class_ids, image_ids = _sample_crops(train, classes)
    present, starts, counts = np.unique(class_ids, return_index=True, return_counts=True)
    if len(present) < 2:
        return None
    votes = np.add.reduceat(_votes(crops, starts, counts, image_ids).astype(int), starts)
    is_majority = (votes >= counts[:, None] / 2) & (counts[:, None] >= _LEAST_CROPS)
    most_chance = _CHANCE_OF_A_FALSE_ALARM / math.comb(len(present), 2)
    for first, second in np.argwhere(np.triu(is_majority & is_majority.T, 1)):
        both_ways = int(votes[first, second] + votes[second, first])
        if _chance_of_at_least(both_ways, int(counts[first] + counts[second])) < most_chance:
            return int(present[first]), int(present[second])
    return None


def _votes(crops: np.ndarray, starts: np.ndarray, counts: np.ndarray, image_ids: np.ndarray) -> np.ndarray:
    """bool `[crops, classes]`: whether mirroring takes a crop to that class.

    Its mirror image must be clearly nearer to that class than to its own, and than the crop itself is.

    Args:
        crops: `[crops, side, side]`, of mean 0 and length 1, by class.
        starts, counts: Of each class's crops.
    """
    flat = crops.reshape(len(crops), -1)

    def distances_to_classes(queries: np.ndarray) -> np.ndarray:
        distances = np.maximum(1 - queries.reshape(flat.shape) @ flat.T, 0) + 1e-3  # the rest is rounding
        distances[image_ids[:, None] == image_ids] = np.inf  # a shared background is no likeness
        return np.minimum.reduceat(distances, starts, axis=1)

    plain = distances_to_classes(crops)
    mirrored = distances_to_classes(crops[:, :, ::-1])
    own_classes = np.repeat(np.arange(len(starts)), counts)
    mirrored_to_own = mirrored[np.arange(len(crops)), own_classes]
    return mirrored < _CLEARLY_NEARER * np.minimum(plain, mirrored_to_own[:, None])


def _chance_of_at_least(votes: int, crops: int) -> float:
    chance = _CHANCE_OF_A_VOTE
    return sum(math.comb(crops, k) * chance**k * (1 - chance) ** (crops - k) for k in range(votes, crops + 1))


def _sample_crops(train: Dataset, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Small grey pictures of some objects of each class, sorted by class, and the class and image of each."""
    chosen = _choose_objects(train, per_class=min(max(_MOST_CROPS // classes, 8), _CROPS_PER_CLASS))
    # An image that cannot be decoded gives none, and is reported by the checks before a training.
    none: list[tuple[int, np.ndarray]] = []
    by_image = Scan().each("images", lambda each: _crops_of(train, *each), chosen, none)
    found = [
        (class_id, image_id, crop) for image_id, crops in enumerate(by_image) for class_id, crop in crops
    ]
    found.sort(key=lambda each: each[0])
    class_ids, image_ids, crops = zip(*found, strict=True) if found else ((), (), ())
    return np.array(crops), np.array(class_ids), np.array(image_ids)


def _choose_objects(train: Dataset, per_class: int) -> list[tuple[int, Instances]]:
    """Random images, each with those of its objects that are wanted."""
    taken: Counter[int] = Counter()
    chosen = []
    for index in np.random.default_rng(0).permutation(len(train)).tolist():
        labels = train.labels[index].counted
        rows = []
        for class_id in set(labels.class_ids.tolist()):
            wanted = min(per_class - taken[class_id], _CROPS_PER_CLASS_AND_IMAGE)
            own_rows = np.flatnonzero(labels.class_ids == class_id)[:wanted].tolist()
            taken[class_id] += len(own_rows)
            rows += own_rows
        if rows:
            chosen.append((index, labels[rows]))
            if taken.total() >= _MOST_CROPS:
                break
    return chosen


def _crops_of(dataset: Dataset, index: int, labels: Instances) -> list[tuple[int, np.ndarray]]:
    """The class and the picture of each object that is large enough, and not blank."""
    pixels = dataset.images.values(index)
    height, width, *_ = pixels.shape
    if labels.has_boxes:
        boxes = np.rint(labels.xyxy_px((width, height))).astype(int).clip(0)
        parts = [pixels[top:bottom, left:right] for left, top, right, bottom in boxes]
    else:
        parts = [_without_plain_margins(pixels)] * len(labels)
    crops = []
    for class_id, part in zip(labels.class_ids.tolist(), parts, strict=True):
        if min(part.shape[:2]) >= _LEAST_BOX_PX:
            crop = _small_and_grey(part, _CROP_SIDE)
            crop -= crop.mean()
            if length := np.linalg.norm(crop):
                crops.append((class_id, crop / length))
    return crops


def _without_plain_margins(pixels: np.ndarray) -> np.ndarray:
    """Cuts an image down to what stands out from its background, so that where that lies does not matter."""
    side = 64
    grey = _small_and_grey(pixels, side)
    contrast = np.abs(grey - np.median(grey))
    left, top, width, height = cv2.boundingRect((contrast >= contrast.max() / 2).astype(np.uint8))
    rows = np.multiply((top, top + height), pixels.shape[0]) // side
    columns = np.multiply((left, left + width), pixels.shape[1]) // side
    return pixels[slice(*rows), slice(*columns)]


def _small_and_grey(pixels: np.ndarray, side: int) -> np.ndarray:
    values = (
        pixels if pixels.dtype == np.uint8 else np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    )
    small = cv2.resize(values, (side, side), interpolation=cv2.INTER_AREA)
    return np.atleast_3d(small).mean(axis=2, dtype=np.float32)
