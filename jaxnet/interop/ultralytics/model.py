"""An export of Ultralytics as a `Detector`, with its makers' letterbox and their rules for boxes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from jaxnet.data.loader import prefetch
from jaxnet.detection.detect import LoadedDetector
from jaxnet.detection.selection import Candidates, Thresholds, select_unfinished
from jaxnet.errors import JaxnetError, NotFiniteError, StrPath, warn
from jaxnet.formats import limits
from jaxnet.image.decoding import ImageReader, Item
from jaxnet.interop.onnx_session import in_batches, open_file, require_one_device, run_session
from jaxnet.interop.ultralytics.layouts import EXPORT_AGAIN, Decoder, Layout, Metadata
from jaxnet.shapes import NetShapes

_IMAGES_AHEAD = 4
_GREY = 114
_INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
_NMS_SINCE_V8 = 0.7  # YOLOv5 has jaxnet's default
_USUAL_ROWS = 300  # of a final output. Whoever has exported fewer wants no more
_FAINT_SCORE = 0.1  # a file that never gives less was exported with a threshold for use, not for scoring


class Letterboxed(NamedTuple):
    """An image in the middle of the net's input. Sizes are `(width, height)`.

    Attributes:
        pixels: uint8 `[height, width, channels]`.
        corner, inner_size: Where the image lies in them.
    """

    pixels: np.ndarray
    corner: tuple[int, int]
    inner_size: tuple[int, int]
    image_size: tuple[int, int]

    @classmethod
    def of(cls, image: np.ndarray, height: int, width: int) -> "Letterboxed":
        """Unlike Darknet's, it rounds to the nearest pixel, aligns pixel centres, and has darker bars."""
        image_height, image_width, channels = image.shape
        scale = min(height / image_height, width / image_width)
        inner_height = max(round(image_height * scale), 1)
        inner_width = max(round(image_width * scale), 1)
        top = (height - inner_height) // 2
        left = (width - inner_width) // 2
        resized = cv2.resize(image, (inner_width, inner_height), interpolation=cv2.INTER_LINEAR)
        pixels = np.full((height, width, channels), _GREY, np.uint8)
        pixels[top : top + inner_height, left : left + inner_width] = np.atleast_3d(resized)
        return cls(pixels, (left, top), (inner_width, inner_height), (image_width, image_height))

    def in_fractions(self, cxcywh: np.ndarray) -> np.ndarray:
        """Turns boxes `[n, 4]` from pixels of the input into fractions of the image."""
        return ((cxcywh - (*self.corner, 0, 0)) / np.tile(self.inner_size, 2)).astype(np.float32)

    def shapes_in_fractions(self, shapes: NetShapes) -> NetShapes:
        """Turns shapes from fractions of the input into fractions of the image."""
        height, width, _ = self.pixels.shape
        scale = np.divide((width, height), self.inner_size)
        return shapes.moved(scale, shift=-np.divide(self.corner, self.inner_size))


class UltralyticsModel(LoadedDetector):
    """An ONNX export of YOLOv5, v8, v10, 11 or 26, which ONNX Runtime runs on the CPU. Made by `load`.

    `detect`, `detect_all`, `detect_video`, `evaluate` and `compare` take it in place of a `Model`.

    Attributes:
        file: The ONNX file.
        names: The class names, if they are known.
        threshold, nms: Its makers' defaults. `detect` uses them unless it is given others.
    """

    def __init__(self, path: StrPath, names: Sequence[str] | None = None) -> None:
        """`names` serve only a file that cannot tell how many classes it has."""
        self.file = Path(path)
        self._session = open_file(self.file)
        self._metadata = Metadata.parse(self._session.get_modelmeta().custom_metadata_map, self.file)
        self._read_input()
        self._output_index, self._decoder = self._find_boxes(names)
        self.classes = self._decoder.classes
        self.shape_kind = self._decoder.shapes
        are_numbers = self._metadata.names == tuple(map(str, range(self.classes)))
        self.names = None if are_numbers else self._metadata.names
        self._is_final = self._decoder.layout is Layout.FINAL
        if self._decoder.layout is Layout.BY_COLUMN:
            self.nms = _NMS_SINCE_V8

    def __repr__(self) -> str:
        return f"UltralyticsModel({str(self.file)!r})"

    def _read_input(self) -> None:
        inputs = self._session.get_inputs()
        shape = inputs[0].shape if len(inputs) == 1 else ()
        # With NMS in the graph, even an open batch is a loop of fixed length.
        defaults = (self._metadata.batch if self._metadata.has_nms else 1, 3, *self._metadata.size)
        lengths = [
            own if isinstance(own, int) else usual for own, usual in zip(shape, defaults, strict=False)
        ]
        if len(shape) != 4 or lengths[1] not in (1, 3) or inputs[0].type not in _INPUT_TYPES:
            found = ", ".join(f"{each.type} {each.shape}" for each in inputs)
            cause = f"takes {found}, where jaxnet gives floats [batch, 3 or 1, height, width]"
            raise JaxnetError(f"{cause}; {EXPORT_AGAIN}", self.file)
        self._batch, channels, height, width = lengths
        limits.INPUT_SIDE.enforce(max(height, width), "its input", self.file)
        limits.FEATURE_MAP_VALUES.enforce(self._batch * channels * height * width, "its input", self.file)
        self.input_shape = (height, width, channels)
        self._input_type = _INPUT_TYPES[inputs[0].type]

    def _find_boxes(self, names: Sequence[str] | None) -> tuple[int, Decoder]:
        """Which output has the boxes, and how. A trial run tells, since the file may leave shapes open."""
        outputs = self._run([np.full(self.input_shape, _GREY, np.uint8)])
        ranks = [np.ndim(output) for output in outputs]
        if 3 not in ranks:
            shapes = ", ".join(str(list(np.shape(output))) for output in outputs)
            raise JaxnetError(f"gives no decoded boxes, but {shapes}; {EXPORT_AGAIN}", self.file)
        index = ranks.index(3)
        mask_values = outputs[1].shape[1] if _has_prototypes(outputs) else 0
        output = self._finite(outputs[index][0])
        decoder = Decoder.find(output, mask_values, self.input_shape[:2], self._metadata, names, self.file)
        decoder.decode(output)
        return index, decoder

    def _run(self, images: list[np.ndarray]) -> list[np.ndarray]:
        """All outputs for uint8 images, the last of which also fills the rest of the batch."""
        batch = np.stack(images + images[-1:] * (self._batch - len(images)))
        try:
            return run_session(self._session, (batch / np.float32(255)).astype(self._input_type, copy=False))
        except Exception as error:  # ONNX Runtime's errors have no common class
            cause = f"ONNX Runtime cannot run it: {str(error).strip()[:200]}"
            raise JaxnetError(f"{cause}; {EXPORT_AGAIN}", self.file) from None

    def _finite(self, output: np.ndarray) -> np.ndarray:
        if not np.isfinite(output).all():
            raise NotFiniteError("its output is not finite; export it again, in float32", self.file)
        return output.astype(np.float32, copy=False)

    def candidates(
        self,
        items: Iterable[Item],
        read: ImageReader[Item],
        limits: Sequence[Thresholds],
        devices: int | None,
    ) -> Iterator[Sequence[Candidates]]:
        require_one_device(devices, self.file)
        height, width, channels = self.input_shape
        is_scoring = limits[0].most is not None
        faintest = np.inf

        def prepare(item: Item) -> Letterboxed:
            return Letterboxed.of(read(item, channels, self.pixel_range), height, width)

        with closing(prefetch(prepare, items, max(_IMAGES_AHEAD, self._batch))) as prepared:
            for batch in in_batches(prepared, self._batch):
                outputs = self._run([image.pixels for image in batch])
                for row, image in enumerate(batch):
                    output = self._finite(outputs[self._output_index][row])
                    prototypes = None
                    if _has_prototypes(outputs):
                        prototypes = self._finite(outputs[1][row]).transpose(1, 2, 0)
                    cxcywh, scores, shapes = self._decoder.decode(output, prototypes)
                    if self._is_final:
                        faintest = min(faintest, scores[scores > 0].min(initial=np.inf))
                        self._warn_if_full(scores, limits[0])
                    elif not is_scoring:  # they validate with every class of a box, but predict only its best
                        scores = scores * (scores.argmax(axis=1, keepdims=True) == np.arange(self.classes))
                    yield [self._offer(image, cxcywh, scores, shapes, limit) for limit in limits]
        if is_scoring and self._metadata.has_nms and _FAINT_SCORE < faintest < np.inf:
            cause = f"has NMS built in, and gave no score below {faintest:.2f}, which lowers its AP"
            warn(f"{cause}; to score the model, export it without nms=True, or with conf=0.001", self.file)

    def _offer(
        self,
        image: Letterboxed,
        cxcywh: np.ndarray,
        scores: np.ndarray,
        shapes: NetShapes | None,
        limits: Thresholds,
    ) -> Candidates:
        """Its makers cut boxes to the image, but only after NMS. So NMS cannot be left to the caller."""
        cxcywh = image.in_fractions(cxcywh)
        shapes = None if shapes is None else image.shapes_in_fractions(shapes)
        whole = Candidates.of_net(cxcywh, scores, limits, image.image_size, None, None, shapes)
        whole = replace(whole, needs_nms=not self._is_final)
        found, shapes = select_unfinished(whole, limits, self.class_names)
        found = found.clipped()
        in_image = np.flatnonzero((found.xyxy[:, 2:] > found.xyxy[:, :2]).all(axis=1))
        return replace(Candidates.without_overlaps(found), shapes=shapes)[in_image]

    def _warn_if_full(self, scores: np.ndarray, limits: Thresholds) -> None:
        rows = len(scores)
        if rows >= _USUAL_ROWS and scores.max(axis=1).min() > max(limits.score, self.threshold):
            cause = f"has room for {rows} detections, and an image fills it, so objects may be missing"
            warn(f"{cause}; export it again with max_det={2 * rows} or more", self.file)

    def require_thresholds(self, threshold: float, nms: float) -> None:
        super().require_thresholds(threshold, nms)
        if self._is_final and nms != self.nms:
            raise JaxnetError("gives its final boxes, which need no NMS; leave out nms", self.file)


def _has_prototypes(outputs: Sequence[np.ndarray]) -> bool:
    """A segmentation model's second output has a prototype mask for each of a box's mask values."""
    return [np.ndim(output) for output in outputs] == [3, 4]
