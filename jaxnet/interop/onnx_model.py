"""A detector that jaxnet exported, run as it is by ONNX Runtime. Nothing here imports JAX."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from jaxnet.data.loader import prefetch
from jaxnet.detection.detect import LoadedDetector
from jaxnet.detection.detector import Detector
from jaxnet.detection.selection import Candidates, Thresholds, has_usable_size
from jaxnet.errors import JaxnetError, NotFiniteError, StrPath, warn
from jaxnet.formats import limits
from jaxnet.formats.files import read_bytes
from jaxnet.formats.onnx_metadata import ExportMetadata
from jaxnet.formats.shape_kind import ShapeKind
from jaxnet.image.boxes import xyxy_to_cxcywh
from jaxnet.image.decoding import ImageReader, Item
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.resize import centre_crop, letterbox, stretch
from jaxnet.interop.onnx_session import in_batches, open_file, require_one_device, run_session
from jaxnet.shapes import NetShapes, shapes_of_net

Tag = TypeVar("Tag")

_IMAGES_AHEAD = 4
_SCORE_COLUMN = 4  # of `detections`
_RESIZES = {"letterbox": letterbox, "centre_crop": centre_crop}
_ORIGINAL = "the project, or the cfg and weights, that it was made from"


class ExportedModel(LoadedDetector):
    """A detector from `export_onnx`, which ONNX Runtime runs on the CPU. Made by `load`.

    `detect`, `detect_all`, `detect_video` and `evaluate` take it in place of a `Model`.

    Attributes:
        file: The ONNX file.
        names: The class names, if they are known.
        threshold, nms: As they were exported. `detect` uses them unless it is given others.
    """

    def __init__(self, content: bytes, file: Path) -> None:
        self._session = open_file(file, content)
        metadata = ExportMetadata.parse(self._session.get_modelmeta().custom_metadata_map, file)
        self._decoder = None if metadata.decoder is None else open_file(file, metadata.decoder)
        outputs = [output.name for output in (self._decoder or self._session).get_outputs()]
        if outputs != metadata.detector_outputs or not metadata.names:
            raise only_runs(file)
        self._metadata = metadata
        self.file = file
        self.input_shape = (metadata.height, metadata.width, self._session.get_inputs()[0].shape[1])
        self.pixel_range = PixelRange(*metadata.pixel_range) if metadata.pixel_range else None
        self.classes = len(metadata.names)
        self.label_map = metadata.label_map or ()
        self.shape_kind = metadata.shapes
        are_numbers = metadata.names == tuple(map(str, range(self.classes)))
        self.names = None if are_numbers else metadata.names
        self.needs_tiles = bool(metadata.tiled)
        if metadata.threshold is not None and metadata.nms is not None:
            self.threshold = metadata.threshold
            self.nms = metadata.nms
            if self.needs_tiles:
                self.tile_threshold = metadata.threshold
        self.tile_threshold = max(self.tile_threshold, metadata.least_score or 0)

    @classmethod
    def read(cls, path: StrPath) -> Self:
        return cls(read_bytes(path, "ONNX file", limits.BULK_BYTES), Path(path))

    def __repr__(self) -> str:
        return f"ExportedModel({str(self.file)!r})"

    def with_names(self, names: tuple[str, ...] | None) -> Self:
        named = copy.copy(self)
        named.names = names
        return named

    def candidates(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        limits: Sequence[Thresholds],
        devices: int | None,
    ) -> Iterator[Sequence[Candidates]]:
        require_one_device(devices, self.file)
        metadata = self._metadata
        height, width, channels = self.input_shape
        letterbox_size = (width, height) if metadata.resize == "letterbox" else None

        def prepare(item: Item) -> tuple[np.ndarray, tuple[int, int]]:
            pixels = read(item, channels, self.pixel_range)
            image_height, image_width = pixels.shape[:2]
            return fit_to_net(pixels, metadata), (image_width, image_height)

        with closing(prefetch(prepare, items, _IMAGES_AHEAD)) as prepared:
            for net_outputs, image_size in run_each(self._session, prepared):
                outputs = [output[0] for output in self._decode(net_outputs)]
                cxcywh, scores, *rest = _as_plain(outputs, self.classes) if metadata.has_nms else outputs
                if np.isnan(outputs[0]).any() or not _are_finite(cxcywh, scores, *rest):
                    cure = "without --half" if metadata.precision == "float16" else "from other weights"
                    raise NotFiniteError(f"its output is not finite; export it {cure}", self.file)
                if metadata.has_nms:
                    self._require_room(outputs[0], limits[0])
                shapes = exported_shapes(self.shape_kind, cxcywh, *rest) if self.shape_kind else None
                offers = (
                    Candidates.of_net(
                        cxcywh, scores, limit, image_size, letterbox_size, metadata.nms_exponent, shapes
                    )
                    for limit in limits
                )
                yield [replace(offer, needs_nms=not metadata.has_nms) for offer in offers]

    def _decode(self, outputs: list[np.ndarray]) -> list[np.ndarray]:
        """Turns raw heads into the outputs of a plain export. Other outputs stay as they are."""
        if self._decoder is None:
            return outputs
        names = [head.name for head in self._session.get_outputs()]
        return self._decoder.run(None, dict(zip(names, outputs, strict=True)))

    def _require_room(self, rows: np.ndarray, limits: Thresholds) -> None:
        """Raises or warns if the rows of `detections` are full of boxes that count, so that more may be lost.

        Scoring, which caps its candidates anyway, measures the file as it is, and so never raises.
        """
        last_score = rows[-1, _SCORE_COLUMN]
        if last_score <= limits.score:
            return
        cause = f"has room for {len(rows)} detections, and an image fills it"
        cure = f"export it again with --max-detections {2 * len(rows)} or more"
        is_scoring = limits.most is not None
        if last_score > self.threshold:
            if not is_scoring:
                raise JaxnetError(f"{cause}, so objects may be missing; {cure}", self.file)
            warn(f"{cause}, so its further objects count as missed; {cure}", self.file)
        elif not is_scoring:
            lost = f"boxes below its own threshold of {self.threshold:g} may be missing"
            warn(f"{cause}, so {lost}; {cure}", self.file)

    def for_labels(self) -> Detector:
        if self.label_map:
            raise JaxnetError(f"its cfg has a `map` of classes, so evaluate {_ORIGINAL}", self.file)
        return self

    def require_thresholds(self, threshold: float, nms: float) -> None:
        super().require_thresholds(threshold, nms)
        least_score = self._metadata.least_score
        if least_score is None:
            return
        if nms != self.nms:
            cause = f"has NMS built in, at a limit of {self.nms:g}"
            raise JaxnetError(f"{cause}; leave out nms, or export it again with {nms:g}", self.file)
        if threshold < least_score:
            cause = f"has NMS built in, which drops the scores up to {least_score:g}"
            raise JaxnetError(
                f"{cause}; raise the threshold, or export it again with {threshold:g}", self.file
            )


def batch_size(session: Any) -> int:
    """How many images to run at once: as many as the graph fixes, or else one."""
    batch = session.get_inputs()[0].shape[0]
    return batch if isinstance(batch, int) else 1


def run_each(
    session: Any, images: Iterable[tuple[np.ndarray, Tag]]
) -> Iterator[tuple[list[np.ndarray], Tag]]:
    """The outputs for each image, as a batch of one, with the tag that the image came with."""
    size = batch_size(session)
    for batch in in_batches(images, size):
        padding = batch[-1:] * (size - len(batch))
        outputs = run_session(session, np.stack([image for image, _ in batch + padding]))
        for row, (_, tag) in enumerate(batch):
            yield [output[row : row + 1] for output in outputs], tag


def fit_to_net(pixels: np.ndarray, metadata: ExportMetadata) -> np.ndarray:
    """A uint8 image as the net's input, float32 `[height, width, channels]`."""
    resize = _RESIZES.get(metadata.resize, stretch)
    return resize(pixels, metadata.width, metadata.height).interpolate(channels=pixels.shape[2])


def exported_shapes(
    kind: ShapeKind, cxcywh: np.ndarray, values: np.ndarray, prototypes: np.ndarray | None = None
) -> NetShapes:
    """`shapes_of_net` for one image's outputs in ONNX, where the prototypes have their channels first."""
    return shapes_of_net(kind, cxcywh, values, None if prototypes is None else prototypes.transpose(1, 2, 0))


def _as_plain(outputs: list[np.ndarray], classes: int) -> list[np.ndarray]:
    """Turns rows `(x1, y1, x2, y2, score, class)` of `detections` into boxes and scores. Shapes follow."""
    has_size = np.isfinite(outputs[0][:, :4]).all(axis=1)  # a barely trained net gives infinite boxes
    rows, *shapes = (output[has_size] for output in outputs)
    xyxy, scores, class_ids = np.hsplit(rows, [4, 5])
    return [xyxy_to_cxcywh(xyxy), scores * (class_ids == np.arange(classes)), *shapes]


def _are_finite(cxcywh: np.ndarray, scores: np.ndarray, *shapes: np.ndarray) -> bool:
    """A box that is too large to count need not have a finite shape."""
    parts = [scores]
    if shapes:
        values, *prototypes = shapes
        parts += [values[has_usable_size(cxcywh)], *prototypes]
    return all(np.isfinite(part).all() for part in parts)


def only_runs(export: StrPath) -> JaxnetError:
    """The error for any use of an exported file but to run it."""
    cause = "was exported by jaxnet. Only `detect` and `evaluate` take an export, and only a detector's"
    return JaxnetError(f"{cause}; give {_ORIGINAL}", export)
