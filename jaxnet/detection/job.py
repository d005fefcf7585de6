"""Detection over files, folders and videos, into labelled copies, a `result.json`, counts and pre-labels."""

import itertools
import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self, Unpack

import numpy as np
from PIL import Image

from jaxnet.choices import RECONNECT_SECONDS
from jaxnet.data.loader import prefetch
from jaxnet.detection.detect import AnyModel, DetectOptions, FrameResult, Pipeline
from jaxnet.detection.detections import Detections, ImageFile
from jaxnet.detection.prelabels import PrelabelSet
from jaxnet.detection.sources import Sources, in_frame_order
from jaxnet.detection.tracking.counters import Counts
from jaxnet.detection.tracking.places import GivenPlaces
from jaxnet.detection.tracking.tally import CountFiles, Tally
from jaxnet.detection.video import Frame, ReadOptions, draw_labels, draw_outlines, process_clip
from jaxnet.errors import JaxnetError, StrPath, warn
from jaxnet.formats.outputs import OutputKind, require_replaceable
from jaxnet.formats.results import NewNames, json_list
from jaxnet.image.addresses import output_stem, shown_name
from jaxnet.image.decoding import read_image
from jaxnet.image.deep_pixels import PixelRange
from jaxnet.image.drawing import PAINTED, save_picture
from jaxnet.image.streams import may_be_live
from jaxnet.image.video import DEFAULT_RATE, Span
from jaxnet.image.video_writing import suffix_for

log = logging.getLogger("jaxnet")

RESULT_JSON = OutputKind.json_list_of("a result.json of detections", rb'"frame_id"')

_LIVE_SET_SIZE = 600  # pre-labels in one folder. A set is held in memory, and a camera's would have no end
_PICTURES_AHEAD = 16
_BLANK_SIDE = 32  # pixels
_TIME_DECIMALS = 3


class SavedSource(NamedTuple):
    """An image or a video that a `DetectionJob` is done with.

    Attributes:
        source: Its path, or its address without credentials.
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
        sources: Images, videos, folders of them at any depth, addresses of streams and numbers of cameras.
        out: The folder to write to. No file in it is replaced, even by jobs that run at the same time.
        json: The place of `result.json`, if not in `out`. It replaces only an earlier `result.json`.
        labels: `darknet`, `coco` or `voc`, to write pre-labels too. A video gives up to one frame a second.
        track, line, zone: As in `detect_frames`. The images of a folder then form a clip.
        stride, reconnect: As in `detect_frames`. In a job without videos, a stride makes clips of the images.
        outlines: Draws a video's boxes on the device, without labels.

    Attributes:
        sources: Each image as a `Path`, and each video as a string.
        passed_over: What else the folders hold.
        result_file, prelabels: What `run` has written. The second is the latest set, if any was asked for.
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
        line: GivenPlaces | None = None,
        zone: GivenPlaces | None = None,
        stride: int = 1,
        reconnect: float = RECONNECT_SECONDS,
        outlines: bool = False,
        **options: Unpack[DetectOptions],
    ) -> None:
        given = [sources] if isinstance(sources, str | os.PathLike | int) else sources
        listed = Sources(map(str, given), Path(out))
        self.sources = listed.found
        self.passed_over = listed.passed_over
        self.result_file: Path | None = None
        self.prelabels: PrelabelSet | None = None
        self._pipeline = Pipeline(
            model, threshold, track=track, line=line, zone=zone, for_labels=bool(labels), **options
        )
        if outlines and (kind := self._pipeline.detector.shape_kind):
            raise JaxnetError(
                f"outlines are only upright boxes, but the model finds {kind}; leave out outlines"
            )
        self._reading = ReadOptions(stride, reconnect)
        has_videos = any(isinstance(source, str) for source in self.sources)
        self._images_are_frames = bool(self._pipeline.tracker) or (stride > 1 and not has_videos)
        self._names = NewNames(Path(out))
        self._json = json
        self._label_format = labels
        self._draw_frames = draw_outlines if outlines else draw_labels
        self._count_files = self._new_count_files()

    def run(self, on_source: OnSource | None = None, on_frame: OnFrame | None = None) -> Self:
        """Works through the sources, and goes on past those that cannot be read.

        The files grow as it goes. After Ctrl-C they hold all that was done, and after a kill nearly all.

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
                elif self._images_are_frames:
                    for _, frames in itertools.groupby(map(Path, group), lambda image: image.parent):
                        self._save_pictures(in_frame_order(frames), on_source)
                else:  # images that follow each other share batches
                    self._save_pictures([Path(image) for image in group], on_source)
        return self

    @property
    def tally(self) -> Tally:
        """What was counted in all clips. A class that was asked for is listed even with none."""
        return self._count_files.total

    @property
    def counts(self) -> Counts:
        """The crossings of all lines in all clips."""
        return self.tally.counts

    @property
    def counts_file(self) -> Path | None:
        """`counts.csv`, if there is a line."""
        return self._count_files.counts_file

    @property
    def zones_file(self) -> Path | None:
        """`zones.csv`, if there is a zone."""
        return self._count_files.zones_file

    @property
    def events_file(self) -> Path | None:
        """`events.csv`, if there is either."""
        return self._count_files.events_file

    def _new_count_files(self) -> CountFiles:
        tracker = self._pipeline.tracker
        names = self._pipeline.detector.class_names
        chosen = [names[class_id] for class_id in self._pipeline.chosen_ids or ()]
        return CountFiles(self._names, tracker.places if tracker else (), chosen)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Opens the files that all sources share, and completes them however the block ends."""
        require_replaceable(self._json, RESULT_JSON, self.sources)
        self._count_files = self._new_count_files()
        with closing(self._names), ExitStack() as stack:
            self.result_file = Path(self._json) if self._json else self._names.claim("result", ".json")
            self._add_frame = stack.enter_context(result_json(self.result_file))
            if self._label_format:
                self.prelabels = self._new_prelabels()
                stack.callback(self._close_prelabels)
            stack.callback(self._count_files.close)
            yield

    def _new_prelabels(self) -> PrelabelSet:
        assert self._label_format
        return PrelabelSet(self._names.claim("prelabels", ""), self._label_format, self._pipeline.detector)

    def _close_prelabels(self) -> None:
        """Closes the latest set, which need not be the first."""
        assert self.prelabels
        self.prelabels.close()

    def _save_pictures(self, images: Sequence[Path], on_source: OnSource) -> None:
        ahead = 1 if self._pipeline.tile else _PICTURES_AHEAD  # images that need tiles are large
        with closing(prefetch(self._draw_and_save, self._search_pictures(images), ahead)) as drawn:
            for saved, result in drawn:
                if result:
                    self._record(
                        result if self._images_are_frames else result._replace(span=None), saved.source
                    )
                    if self.prelabels:
                        self.prelabels.add_file(
                            Path(saved.source), self._pipeline.untracked(result.with_faint)
                        )
                on_source(saved)
        self._count_files.end_clip()

    def _search_pictures(self, images: Sequence[Path]) -> Iterator[_Picture]:
        stride = self._reading.stride if self._images_are_frames else 1
        images = images[::stride]
        unreadable: dict[Path, JaxnetError] = {}
        unreported = deque[_Picture]()

        def read_or_leave_blank(image: Path, channels: int, pixel_range: PixelRange | None) -> np.ndarray:
            """A blank takes an unreadable image's place in its batch, so that the stream goes on."""
            try:
                return read_image(image, channels, pixel_range)
            except JaxnetError as error:
                unreadable[image] = error.detached()
                return np.zeros((_BLANK_SIDE, _BLANK_SIDE, channels), np.uint8)

        def readable() -> Iterator[tuple[Path, Detections, Span]]:
            all_found = self._pipeline.each(images, read_or_leave_blank)
            for number, image, found in zip(itertools.count(0, stride), images, all_found):
                if image in unreadable:
                    unreported.append((SavedSource(str(image), error=unreadable[image]), None))
                else:
                    span = Span(number / DEFAULT_RATE, (number + stride) / DEFAULT_RATE, number)
                    yield image, replace(found, _file=ImageFile.of(image)), span

        try:
            for image, result in self._pipeline.follow(readable(), DEFAULT_RATE):
                while unreported:
                    yield unreported.popleft()
                yield (
                    SavedSource(str(image), self._names.claim(image.stem, ".jpg"), result.detections),
                    result,
                )
        except JaxnetError as error:  # the images are no clip, which need not cost the other sources
            if not any(error.is_about(os.path.abspath(image)) for image in images):
                raise
            unreported.append((SavedSource(str(error.file), error=error.detached()), None))
        yield from unreported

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
        name = shown_name(source)
        live = may_be_live(source)
        out = self._names.claim(output_stem(source), suffix_for(live))
        next_label_time = 0  # frames that are closer than a second would teach little
        failure = None
        try:
            with closing(
                process_clip(self._pipeline, source, self._reading, out, self._draw_frames)
            ) as frames:
                for pixels, result in frames:
                    frame = Frame.of(pixels, result)
                    self._record(result, name)
                    second = int(round(frame.time, _TIME_DECIMALS))
                    if self.prelabels and second >= next_label_time:
                        self._prelabel(pixels, result, f"{out.stem}-{frame.index:06}", name, live)
                        next_label_time = second + 1
                    if on_frame:
                        on_frame(name, frame)
        except JaxnetError as error:
            if not error.is_about(name):
                raise
            failure = error.detached()
        finally:  # Ctrl-C is how a camera ends
            self._count_files.end_clip()
            on_source(SavedSource(name, out if out.exists() else None, error=failure))

    def _prelabel(self, pixels: np.ndarray, result: FrameResult, stem: str, source: str, live: bool) -> None:
        assert self.prelabels
        if live and self.prelabels.size >= _LIVE_SET_SIZE:
            self.prelabels.close()
            log.info(f"Wrote {self.prelabels.size} model-labelled images to {self.prelabels.folder}")
            self.prelabels = self._new_prelabels()
        self.prelabels.add_frame(pixels, stem, source, self._pipeline.untracked(result.with_faint))
        if live:
            self.prelabels.checkpoint()

    def _record(self, result: FrameResult, source: str) -> None:
        self._add_frame(result.detections, source, result.span)
        self._count_files.add(source, result.tally)


def _warn_of_error(saved: SavedSource) -> None:
    if saved.error:
        warn(str(saved.error))


@contextmanager
def result_json(path: StrPath | None) -> Iterator[Callable[..., None]]:
    """Writes Darknet's `result.json`, if there is a path.

    Yields the function that adds the next frame, given its detections, its file name and any `Span`.
    """
    frame_ids = itertools.count(1)
    with json_list(path) as add_item:

        def add_frame(detections: Detections, filename: str | None, span: Span | None = None) -> None:
            entry = detections.as_frame(next(frame_ids), filename)
            if span:
                entry |= {"frame_index": span.number, "time": round(span.start, _TIME_DECIMALS)}
            add_item(entry)

        yield add_frame
