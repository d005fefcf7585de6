"""Finding the images of a set that show the same picture: edited copies, bursts, and the frames of a clip.

Each image shrinks to a grey thumbnail. Rings around a few of its blobs are described in a way that turning,
mirroring and recolouring do not change. Images with similar rings are laid over each other and compared.
Names only propose more pairs. The time grows with the number of images, since each enters a few pairs.
"""

import hashlib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cache, partial
from pathlib import PurePath
from typing import NamedTuple

import cv2
import numpy as np

from jaxnet.data.dataset import Images
from jaxnet.data.scan import Scan
from jaxnet.image.decoding import decode_small

_SIDE = 48  # of a square with a thumbnail's area; all lengths here are in its pixels
_MOST_ASPECT = 2.5
_NOISE_LEVELS = 1.0  # contrast below so many grey levels is not amplified
_TEXTURE_LEVELS = 40

_PLACES = 7  # the thumbnail's centre, and its strongest blobs
_ZOOMS = np.repeat([0.9, 1.08], _PLACES)  # each place is an anchor for rings of two sizes
_ANCHORS = len(_ZOOMS)
_RADII = np.array([2, 4, 6, 8.5, 11.5])
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_HARMONICS = np.arange(5)
_RING_POINTS = _RADII[:, None] * np.exp(1j * _ANGLES)
_WAVES = np.exp(-1j * np.outer(_ANGLES, _HARMONICS)).astype(np.complex64)
_TURNS = np.linspace(0, 2 * np.pi, 72, endpoint=False)

_TREES = 4
_LEAF_SIZE = 256
_PAIRS_AT_ONCE = 8192
_PAIRS_FOR_AN_IMAGE = 6
_LEAST_RING_CORRELATION = 0.8
_ALIGNMENT_STEPS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.003)
_MOST_ZOOM = 1.6
_LEAST_OVERLAP = 0.55

# A distance is 1 less the correlation of two aligned thumbnails.
_NEXT_FRAME = 0.4
_WORTH_REFINING = 0.55
_ALIKE = 0.28
_CLOSE = 0.08
_ALIKE_IF_PLAIN = 0.04  # a few shapes on a plain ground match by chance
_LEAST_TEXTURE = 0.6  # the share of a thumbnail that must have contrast
_SHIFT_COST = 0.01  # for each pixel between two anchors, so that a panning camera's next frame is found
_MOST_EXPORTED_COPIES = 8  # a name that more images share is no photo's own

_NUMBER = re.compile(r"(\d+)")
_EXPORT_TAG = re.compile(r"\.rf\.[0-9a-zA-Z]+")  # Roboflow's, after the name of the photo


class Tie(IntEnum):
    """Why two images belong together, from the weakest evidence on.

    Attributes:
        NEXT_FRAME: Their names follow each other, and little has changed.
        ALIKE: They show one scene.
        CLOSE: They hardly differ, in a scene that is rich enough for that to be no chance.
        EDITED: They also are mirror images, or an export names one photo as the source of both.
        SAME_FILE: Their bytes are equal.
    """

    NEXT_FRAME = 0
    ALIKE = 1
    CLOSE = 2
    EDITED = 3
    SAME_FILE = 4


class Link(NamedTuple):
    """Two images, with `first < second`. The distance is 0 for the same picture, and 1 for unrelated ones."""

    distance: float
    first: int
    second: int
    tie: Tie


class Likeness(NamedTuple):
    """How the images of a set are related.

    Attributes:
        links: From the closest on.
        ranks: Each image's place in the order of the names, which for frames is that of time.
    """

    links: list[Link]
    ranks: list[int]


class _Sketch(NamedTuple):
    """What is kept of an image.

    Attributes:
        source: The name of the photo that an export has made it from, or "".
        texture: The thumbnail's `_texture`, as int8.
        is_plain: Whether much of it is flat.
        is_rich: Whether most of it has contrast that is not faint beside its strongest edges.
        anchors: `[anchors]`, points as `x + iy`.
        rings: `[anchors, radii, harmonics]`, the Fourier series of each ring. An anchor's have the norm 1.
    """

    digest: bytes
    source: str
    thumbnail: np.ndarray
    texture: np.ndarray
    is_plain: bool
    is_rich: bool
    anchors: np.ndarray
    rings: np.ndarray


def compare_images(images: Images, across: int | None = None, has_several_sources: bool = False) -> Likeness:
    """Finds the images that belong together.

    Args:
        across: Looks only for links by pixels between so many first images and the rest, which is quicker.
        has_several_sources: Whether a clip may go on in another folder.
    """
    scan = Scan()
    found = scan.each("images for copies", partial(_sketch, images), range(len(images)), None)
    sketches = [sketch for sketch in found if sketch]
    scan.faults.raise_any()

    firsts: dict[bytes, int] = {}
    links = []
    for index, sketch in enumerate(sketches):
        if (first := firsts.setdefault(sketch.digest, index)) != index:
            links.append(Link(0, first, index, Tie.SAME_FILE))
    distinct = np.array(list(firsts.values()))
    links += _links_by_pixels(sketches, distinct, distinct < across if across else distinct)
    links += _links_by_source(sketches)

    names = [_EXPORT_TAG.sub("", images.name(index)) for index in range(len(images))]
    all_series = _series(names)
    ranks = np.argsort(np.concatenate(all_series)).tolist()
    if has_several_sources:
        all_series += _series([PurePath(name).stem for name in names])
    for series in () if across else all_series:
        links += _links_by_name(sketches, series)
    return Likeness(sorted(links), ranks)


def _series(names: Sequence[str]) -> list[list[int]]:
    """The indices of names that differ only in their numbers, with `9` before `10`."""
    keys = [(parts[::2], list(map(int, parts[1::2]))) for parts in map(_NUMBER.split, names)]
    order = sorted(range(len(names)), key=keys.__getitem__)
    return [list(series) for _, series in itertools.groupby(order, lambda index: keys[index][0])]


def _sketch(images: Images, index: int) -> _Sketch:
    content = images.read(index)
    thumbnail = _thumbnail(decode_small(content, images.name(index), _SIDE))
    texture = _texture(thumbnail)
    anchors = _anchors(thumbnail)
    points = (anchors[:, None] + np.outer(_ZOOMS, _RING_POINTS)).astype(np.complex64)
    x, y = points.real.copy(), points.imag.copy()
    samples = cv2.remap(_blur(texture, 1.2), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    rings = samples.reshape(_ANCHORS, len(_RADII), -1) @ _WAVES
    rings /= np.linalg.norm(rings, axis=(1, 2), keepdims=True) + 1e-2
    contrast = cv2.morphologyEx(thumbnail, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_plain = bool(np.mean(contrast > _NOISE_LEVELS) < _LEAST_TEXTURE)
    is_rich = not is_plain and bool(np.mean(contrast > contrast.max() / 20) > _LEAST_TEXTURE)
    stored = (texture * _TEXTURE_LEVELS).round().clip(-127, 127).astype(np.int8)
    source, *after_tag = _EXPORT_TAG.split(PurePath(images.name(index)).name)
    digest = hashlib.sha256(content).digest()
    return _Sketch(digest, source if after_tag else "", thumbnail, stored, is_plain, is_rich, anchors, rings)


def _thumbnail(values: np.ndarray) -> np.ndarray:
    """uint8 `[height, width]`. All colours weigh alike, so that a change of hue moves it little."""
    height, width, channels = values.shape
    stretch = math.sqrt(min(max(width / height, 1 / _MOST_ASPECT), _MOST_ASPECT))
    size = round(_SIDE * stretch), round(_SIDE / stretch)
    is_deep = values.dtype != np.uint8
    if is_deep:
        values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    small = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    grey = np.atleast_3d(small) @ np.full(channels, 1 / channels, np.float32)
    if is_deep:
        low, high = np.percentile(grey, [1, 99])
        grey = np.interp(grey, [low, high], [0, 255])
    return grey.round().astype(np.uint8)


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    side = 2 * math.ceil(2 * sigma) + 1
    return cv2.GaussianBlur(image, (side, side), sigma)


def _texture(thumbnail: np.ndarray) -> np.ndarray:
    """The thumbnail without its lighting: each part has the mean 0 and, unless it is flat, equal contrast."""
    grey = thumbnail.astype(np.float32)
    band = _blur(grey, 0.8) - _blur(grey, 3)
    return band / np.sqrt(_blur(band * band, 3) + _NOISE_LEVELS**2)


def _floats(texture: np.ndarray) -> np.ndarray:
    return texture.astype(np.float32)


@cache
def _window(height: int, width: int) -> np.ndarray:
    """Falls from 1 at the centre to 0 before the corners, which turning and cropping replace."""
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    return np.clip(0.9 - x * x - y * y, 0, 0.5).astype(np.float32) * 2


def _anchors(thumbnail: np.ndarray) -> np.ndarray:
    """Blobs move with the picture, so a cropped copy has some of the same."""
    height, width = thumbnail.shape
    grey = thumbnail.astype(np.float32)
    strength = np.abs(_blur(grey, 1.6) - _blur(grey, 3.2))
    is_peak = strength == cv2.dilate(strength, np.ones((5, 5), np.uint8))
    scores = (strength * is_peak * _window(height, width) ** 2).ravel()
    y, x = np.divmod(np.argpartition(-scores, _PLACES)[: _PLACES - 1], width)
    return np.resize(np.append(complex(width - 1, height - 1) / 2, x + 1j * y), _ANCHORS)


def _links_by_pixels(sketches: Sequence[_Sketch], indices: np.ndarray, parties: np.ndarray) -> Iterator[Link]:
    """Compares each of these images with the few of other `parties` whose rings are most like its own."""
    rings = np.concatenate([sketches[index].rings for index in indices])
    places = np.concatenate([sketches[index].anchors for index in indices]).astype(np.complex64)
    pairs = _similar_anchors(_invariants(rings), places, np.repeat(parties, _ANCHORS))
    chunks = np.array_split(pairs, len(pairs) // _PAIRS_AT_ONCE + 1)
    found = [_best_turns(*rings[chunk.T]) for chunk in chunks]
    correlations, turns = map(np.concatenate, zip(*found, strict=True))
    shifts = np.abs(places[pairs[:, 0]] - places[pairs[:, 1]])
    best_first = np.argsort(_SHIFT_COST / 4 * shifts - correlations, kind="stable")
    promising = best_first[correlations[best_first] > _LEAST_RING_CORRELATION]

    tries = [0] * len(sketches)
    linked = set()
    owners = indices[pairs[promising] // _ANCHORS].tolist()
    anchors = (pairs[promising] % _ANCHORS).tolist()
    for (first, second), own_anchors, turn in zip(owners, anchors, turns[promising].tolist(), strict=True):
        if (first, second) in linked or min(tries[first], tries[second]) >= _PAIRS_FOR_AN_IMAGE:
            continue
        tries[first] += 1
        tries[second] += 1
        one, other = sketches[first], sketches[second]
        warp = _rough_warp(one, other, own_anchors, turn)
        distance, overlap = _aligned_distance(_floats(one.texture), _floats(other.texture), warp)
        if distance >= (_ALIKE_IF_PLAIN if one.is_plain or other.is_plain else _ALIKE):
            continue
        linked.add((first, second))
        tie = Tie.CLOSE if one.is_rich and other.is_rich and distance < _CLOSE else Tie.ALIKE
        is_mirrored = turn >= len(_TURNS)
        if tie is Tie.CLOSE and (is_mirrored or (one.source and one.source == other.source)):
            tie = Tie.EDITED
        yield Link(1 - (1 - distance) * overlap, first, second, tie)


def _links_by_source(sketches: Sequence[_Sketch]) -> Iterator[Link]:
    """An export's few copies of a photo may be edited past recognition, as by mosaics."""
    namesakes = defaultdict(list)
    for index, sketch in enumerate(sketches):
        if sketch.source:
            namesakes[sketch.source].append(index)
    for indices in namesakes.values():
        if len(indices) <= _MOST_EXPORTED_COPIES:
            yield from (
                Link(_ALIKE, first, second, Tie.ALIKE) for first, second in itertools.pairwise(indices)
            )


def _invariants(rings: np.ndarray) -> np.ndarray:
    """A unit vector for each anchor: the products of its rings, from which a turn or a mirror cancels."""
    inner, outer = np.triu_indices(len(_RADII))
    vectors = np.empty((len(rings), len(inner) * len(_HARMONICS)), np.float32)
    for start in range(0, len(rings), _PAIRS_AT_ONCE):
        some = rings[start : start + _PAIRS_AT_ONCE]
        products = (some[:, inner] * some[:, outer].conj()).real.reshape(len(some), -1)
        vectors[start : start + len(some)] = products / np.sqrt(np.abs(products) + 1e-3)
    vectors -= vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6
    return vectors


def _similar_anchors(vectors: np.ndarray, places: np.ndarray, parties: np.ndarray) -> np.ndarray:
    """`[pairs, 2]`: each anchor with its nearest of another party, in each of several random trees."""
    rng = np.random.default_rng(0)
    count = len(vectors)
    codes = []
    for tree in range(_TREES):
        for leaf in _leaves(vectors, rng):
            own = vectors[leaf]
            similarities = own @ own.T
            if tree == 0:
                similarities -= _SHIFT_COST * np.abs(places[leaf, None] - places[leaf])
            similarities[parties[leaf, None] == parties[leaf]] = -2
            nearest = leaf[similarities.argmax(axis=1)]
            codes.append(np.minimum(leaf, nearest) * count + np.maximum(leaf, nearest))
    ordered = np.sort(np.concatenate(codes))
    pairs = np.column_stack(np.divmod(ordered[np.diff(ordered, prepend=-1) > 0], count))
    return pairs[parties[pairs[:, 0]] != parties[pairs[:, 1]]]


def _leaves(vectors: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Halves the vectors again and again along random directions, so that near ones tend to stay together."""
    depth = max(math.ceil(math.log2(len(vectors) / _LEAF_SIZE)), 0)
    ends = vectors[rng.integers(len(vectors), size=(2, depth))]
    leaves = [np.arange(len(vectors))]
    for positions in (ends[0] - ends[1]) @ vectors.T:
        halved = (leaf[np.argpartition(positions[leaf], len(leaf) // 2)] for leaf in leaves)
        leaves = [half for leaf in halved for half in np.array_split(leaf, 2)]
    return leaves


def _best_turns(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For pairs of anchors' rings, the highest correlation, and the index of its turn.

    An index past the end of `_TURNS` stands for a turn of the first anchor's mirror image.
    """
    spectra = np.stack([np.einsum("prh,prh->ph", each, second) for each in (first.conj(), first)], axis=1)
    parts = spectra.reshape(-1, len(_HARMONICS)).view(np.float32)
    correlations = (parts @ _turn_waves()).reshape(-1, 2 * len(_TURNS))
    return correlations.max(axis=1), correlations.argmax(axis=1)


@cache
def _turn_waves() -> np.ndarray:
    """Takes the real and imaginary parts of a Fourier series to its values at `_TURNS`."""
    phases = np.outer(_HARMONICS, _TURNS)
    return np.stack([np.cos(phases), -np.sin(phases)], axis=1).reshape(-1, len(_TURNS)).astype(np.float32)


def _rough_warp(first: _Sketch, second: _Sketch, anchors: Sequence[int], best_turn: int) -> np.ndarray:
    """The affine map `[2, 3]` that lays an anchor of one thumbnail on that of the other."""
    first_anchor, second_anchor = anchors
    is_mirrored, turn = divmod(best_turn, len(_TURNS))
    x_axis = np.exp(1j * _TURNS[turn]) * _ZOOMS[second_anchor] / _ZOOMS[first_anchor]
    y_axis = x_axis * (-1j if is_mirrored else 1j)
    start = first.anchors[first_anchor]
    shift = second.anchors[second_anchor] - start.real * x_axis - start.imag * y_axis
    columns = np.array([x_axis, y_axis, shift])
    return np.array([columns.real, columns.imag], np.float32)


def _aligned_distance(fixed: np.ndarray, moving: np.ndarray, warp: np.ndarray) -> tuple[float, float]:
    """Like `_overlaid_distance`, after refining the map if the two are at all alike."""
    if _overlaid_distance(fixed, moving, warp)[0] > _WORTH_REFINING:
        return 1, 0
    inside = (_window(*moving.shape) > 0).astype(np.uint8)
    try:
        _, warp = cv2.findTransformECC(fixed, moving, warp, cv2.MOTION_AFFINE, _ALIGNMENT_STEPS, inside, 3)
    except cv2.error:  # they do not correlate
        return 1, 0
    zooms = np.linalg.svd(warp[:, :2], compute_uv=False)
    if not 1 / _MOST_ZOOM < zooms[1] <= zooms[0] < _MOST_ZOOM:
        return 1, 0
    return _overlaid_distance(fixed, moving, warp)


def _overlaid_distance(fixed: np.ndarray, moving: np.ndarray, warp: np.ndarray) -> tuple[float, float]:
    """The distance of two textures where the affine map makes them overlap, and the share that does."""
    window = _window(*fixed.shape)
    layers = cv2.merge([moving, _window(*moving.shape)])
    moved = cv2.warpAffine(layers, warp, fixed.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    weights = moved[..., 1] * window
    overlap = min(float(weights.sum() / np.vdot(window, window)), 1)
    return _distance(fixed, moved[..., 0], weights) if overlap > _LEAST_OVERLAP else 1, overlap


def _distance(first: np.ndarray, second: np.ndarray, weights: np.ndarray | float) -> float:
    energy = np.vdot(first * weights, first) * np.vdot(second * weights, second)
    return 1 - float(np.vdot(first * weights, second)) / math.sqrt(energy + 1e-3)


def _links_by_name(sketches: Sequence[_Sketch], series: Sequence[int]) -> Iterator[Link]:
    """Of images that differ only in the numbers in their names, links each to the next if that follows it.

    It does if the two are alike, or if they differ far less than images from distant parts of the series.
    """
    for position, (first, second) in enumerate(itertools.pairwise(series)):
        one, other = sketches[first], sketches[second]
        if one.thumbnail.shape != other.thumbnail.shape:
            continue
        distance = _distance(_floats(one.texture), _floats(other.texture), 1)
        distant = (sketches[series[(position + len(series) * part // 4) % len(series)]] for part in (1, 2, 3))
        usual_change = sorted(_change(one, each) for each in distant)[1]
        if distance < _NEXT_FRAME or _change(one, other) < usual_change / 2:
            yield Link(distance, min(first, second), max(first, second), Tie.NEXT_FRAME)


def _change(first: _Sketch, second: _Sketch) -> float:
    """The deviation of the difference of two thumbnails, in grey levels."""
    other = cv2.resize(second.thumbnail, first.thumbnail.shape[::-1])
    return cv2.meanStdDev(cv2.subtract(first.thumbnail, other, dtype=cv2.CV_16S))[1].item()
