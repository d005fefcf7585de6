"""Detection over files, folders and videos, into labelled copies, a `result.json`, counts and pre-labels."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self, Unpack

import numpy as np
from PIL import Image

from jaxnet.data.loader import prefetch
from jaxnet.detection.counting import IN, OUT, Counts, total_counts
from jaxnet.detection.detect import AnyModel, DetectOptions, FrameResult, Pipeline
from jaxnet.detection.detections import Detections, ImageFile
from jaxnet.detection.prelabels import PrelabelSet, writing_prelabels
from jaxnet.detection.video import Frame, draw_labels, draw_outlines, in_frame_order, process_clip
from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats.outputs import OutputKind, require_replaceable
from jaxnet.formats.results import NewNames, json_list, write_table
from jaxnet.image.decoding import list_files, read_image
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.drawing import PAINTED, save_picture
from jaxnet.image.video import DEFAULT_RATE
from jaxnet.image.video_files import is_video

RESULT_JSON = OutputKind.json_list_of("a result.json of detections", rb'"frame_id"')

_PICTURES_AHEAD = 16
_BLANK_SIDE = 32  # pixels


class SavedSource(NamedTuple):
    """An image or a video that a `DetectionJob` is done with.

    Attributes:
        out: Its labelled copy, unless none could be written.
        detections: What was found in an image. A video has None.
        error: Why it could not be read, or not to its end.
    """

    source: str
    out: Path | None = None
    detections: Detections | None = None
    error: JaxnetError | None = None


OnSource = Callable[[SavedSource], object]
OnFrame = Callable[[str, Frame], object]
_Picture = tuple[SavedSource, FrameResult | None]  # with what is to be drawn on it, if it could be read


class DetectionJob:
    """What `jaxnet detect` does. `run` writes a labelled copy of each source and a `result.json`.

    Args:
        model, threshold, options: As in `detect`.
        sources: Images, folders of images, videos, addresses of streams and numbers of cameras.
        out: The folder to write to. No file in it is replaced, even by jobs that run at the same time.
        json: The place of `result.json`, if not in `out`. It replaces only an earlier `result.json`.
        labels: `darknet`, `coco` or `voc`, to write pre-labels too. A video gives one frame for each second.
        track, line: As in `detect_frames`. The images of a folder then form a clip.
        outlines: Draws a video's boxes on the device, without labels.

    Attributes:
        sources: Each image as a `Path`, and each video as a string.
        result_file, counts_file, prelabels: What `run` has written. The last two are None unless asked for.
    """

    def __init__(
        self,
        model: AnyModel,
        sources: StrPath | int | Iterable[StrPath | int],
        out: StrPath = "predictions",
        threshold: float | None = None,
        *,
        json: StrPath | None = None,
        labels: str | None = None,
        track: bool = False,
        line: Sequence[float] | None = None,
        outlines: bool = False,
        **options: Unpack[DetectOptions],
    ) -> None:
        self.sources: list[Path | str] = []
        for source in map(str, [sources] if isinstance(sources, str | os.PathLike | int) else sources):
            self.sources += [source] if is_video(source) else list_files(source)
        self.result_file: Path | None = None
        self.counts_file: Path | None = None
        self.prelabels: PrelabelSet | None = None
        self._pipeline = Pipeline(
            model, threshold, track=track, line=line, for_labels=bool(labels), **options
        )
        self._names = NewNames(Path(out))
        self._json = json
        self._label_format = labels
        self._draw_frames = draw_outlines if outlines else draw_labels
        self._clip_counts: dict[int, Counts] = {}  # at the latest frame of each clip that has begun

    def run(self, on_source: OnSource | None = None, on_frame: OnFrame | None = None) -> Self:
        """Works through the sources, and goes on past those that cannot be read.

        After Ctrl-C too, the files hold all that was done.

        Args:
            on_source: Is called when a source is done. Without it, one that cannot be read gives a warning.
            on_frame: Is called with the video and each of its frames.
        """
        on_source = on_source or _warn_of_error
        with self._writing():
            for are_videos, group in itertools.groupby(self.sources, lambda source: isinstance(source, str)):
                if are_videos:
                    for video in group:
                        self._save_video(str(video), on_source, on_frame)
                elif self._pipeline.track:
                    for _, frames in itertools.groupby(map(Path, group), lambda image: image.parent):
                        self._save_pictures(in_frame_order(frames), on_source)
                else:  # images that follow each other share batches
                    self._save_pictures([Path(image) for image in group], on_source)
        return self

    @property
    def counts(self) -> Counts:
        """The crossings of the line in all clips. A class that was asked for is listed even with none."""
        names = self._pipeline.detector.class_names
        zeros = {names[class_id]: {IN: 0, OUT: 0} for class_id in self._pipeline.chosen_ids or ()}
        return dict(sorted(total_counts([zeros, *self._clip_counts.values()]).items()))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Opens the files that all sources share, and completes them however the block ends."""
        require_replaceable(self._json, RESULT_JSON, self.sources)
        self._clip_counts = {}
        with closing(self._names), ExitStack() as stack:
            self.result_file = Path(self._json) if self._json else self._names.claim("result", ".json")
            self._add_frame = stack.enter_context(result_json(self.result_file))
            if self._label_format:
                folder = self._names.claim("prelabels", "")
                detector = self._pipeline.detector
                self.prelabels = stack.enter_context(writing_prelabels(folder, self._label_format, detector))
            stack.callback(self._write_counts)
            yield

    def _write_counts(self) -> None:
        if self._pipeline.line and self._clip_counts:
            path = self._names.claim("counts", ".csv")
            rows = ((name, count[IN], count[OUT]) for name, count in self.counts.items())
            write_table(path, [("class", IN, OUT), *rows])
            self.counts_file = path

    def _save_pictures(self, images: Sequence[Path], on_source: OnSource) -> None:
        unreadable: dict[Path, JaxnetError] = {}
        follow = self._pipeline.start_clip(DEFAULT_RATE)
        clip = len(self._clip_counts)

        def read_or_leave_blank(image: Path, channels: int, pixel_range: PixelRange | None) -> np.ndarray:
            """A blank takes an unreadable image's place in its batch, so that the stream goes on."""
            try:
                return read_image(image, channels, pixel_range)
            except JaxnetError as error:
                unreadable[image] = error.detached()
                return np.zeros((_BLANK_SIDE, _BLANK_SIDE, channels), np.uint8)

        def to_draw() -> Iterator[_Picture]:
            for image, found in zip(images, self._pipeline.each(images, read_or_leave_blank), strict=True):
                if image in unreadable:
                    yield SavedSource(str(image), error=unreadable[image]), None
                    continue
                try:
                    result = follow(replace(found, _file=ImageFile.of(image)))
                except JaxnetError as error:
                    raise JaxnetError(str(error), image) from None
                yield (
                    SavedSource(str(image), self._names.claim(image.stem, ".jpg"), result.detections),
                    result,
                )

        ahead = 1 if self._pipeline.tile else _PICTURES_AHEAD  # images that need tiles are large
        with closing(prefetch(self._draw_and_save, to_draw(), ahead)) as drawn:
            for saved, result in drawn:
                if result:
                    self._record(result, saved.source, clip)
                    if self.prelabels:
                        self.prelabels.add_file(Path(saved.source), result)
                on_source(saved)

    def _draw_and_save(self, work: _Picture) -> _Picture:
        """Decodes the image again, since keeping all that are on their way to a GPU could take gigabytes."""
        saved, result = work
        if result and saved.out:
            picture = Image.fromarray(result.draw(saved.source))
            picture.info["comment"] = PAINTED
            save_picture(picture, saved.out)
            self._names.release(saved.out)
        return work

    def _save_video(self, source: str, on_source: OnSource, on_frame: OnFrame | None) -> None:
        out = self._names.claim(f"camera-{source}" if source.isdecimal() else Path(source).stem, ".mp4")
        clip = len(self._clip_counts)
        failure = None
        try:
            with closing(process_clip(self._pipeline, source, out, self._draw_frames)) as frames:
                for number, (pixels, result, rate) in enumerate(frames):
                    self._record(result, source, clip)
                    starts_a_second = number % max(round(rate), 1) == 0  # those between would teach little
                    if self.prelabels and starts_a_second:
                        self.prelabels.add_frame(pixels, f"{out.stem}-{number:06}", source, result)
                    if on_frame:
                        on_frame(source, Frame(pixels, result.detections, result.counts))
        except JaxnetError as error:
            if not error.is_about(source):
                raise
            failure = error.detached()
        finally:  # Ctrl-C is how a camera ends
            on_source(SavedSource(source, out if out.exists() else None, error=failure))

    def _record(self, result: FrameResult, source: str, clip: int) -> None:
        self._add_frame(result.detections, source)
        self._clip_counts[clip] = result.counts


def _warn_of_error(saved: SavedSource) -> None:
    if saved.error:
        warn(str(saved.error))


@contextmanager
def result_json(path: StrPath | None) -> Iterator[Callable[[Detections, str | None], object]]:
    """Writes Darknet's `result.json`, if there is a path.

    Yields the function that adds the next frame, given its detections and its file name.
    """
    frame_ids = itertools.count(1)
    with json_list(path) as add_item:
        yield lambda detections, filename: add_item(detections.as_frame(next(frame_ids), filename))
