"""Find objects in images and videos, and save a labelled copy of each and result.json."""

import argparse
import re
import shlex
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import jaxnet
from jaxnet import api
from jaxnet.cli import flags, profile
from jaxnet.cli.failures import Failures
from jaxnet.errors import JaxnetError, printable

_SECONDS_BETWEEN_LINES = 10
_LEAST_CERTAIN_SHOWN = 20
_CASCADE_OPTIONS = ("scale_factor", "min_neighbors", "min_size", "max_size", "largest_only")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="an image, a folder of images, a video, or a camera's number",
    )
    flags.add_model(parser)
    flags.add_weights(parser)
    flags.add_names(parser)
    flags.add_thresholds(parser)
    parser.add_argument("--classes", action="append", metavar="NAME,...", help="keep only these classes")
    parser.add_argument(
        "--agnostic-nms", action="store_true", help="let a box suppress those of other classes too"
    )
    parser.add_argument(
        "--save-labels", choices=api.LABEL_FORMATS, help="also save the images as a labelled set, in --out"
    )
    parser.add_argument("--track", action="store_true", help="give each object an id that it keeps in a clip")
    parser.add_argument(
        "--line",
        type=_parse_line,
        action="append",
        metavar="X1,Y1,X2,Y2",
        help="track, and count what crosses this line, given in fractions of the frame",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write result.json (in --out)")
    parser.add_argument(
        "--out", type=Path, default="predictions", metavar="DIR", help="folder for the pictures (%(default)s)"
    )
    parser.add_argument(
        "--outlines", action="store_true", help="draw a video's boxes on the device, with no labels"
    )
    flags.add_font(parser)
    flags.add_tile(parser)
    flags.add_devices(parser)
    flags.add_precision(parser)
    profile.add_argument(parser)
    _add_cascade_arguments(parser)


def _add_cascade_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a Haar cascade, in place of a net")
    group.add_argument("--cascade", type=Path, metavar="XML")
    group.add_argument("--scale-factor", type=float, metavar="F", help="between two sizes of window (1.1)")
    group.add_argument(
        "--min-neighbors", type=int, metavar="N", help="a box needs more windows than this (3)"
    )
    group.add_argument("--min-size", type=_parse_size, metavar="W[xH]", help="of an object, in pixels")
    group.add_argument("--max-size", type=_parse_size, metavar="W[xH]")
    group.add_argument("--largest-only", action="store_true", default=None)


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)(?:[x,]([0-9]+))?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is no size, such as 30 or 60x20")
    width, height = match.groups()
    return int(width), int(height or width)


def _parse_line(text: str) -> tuple[float, ...]:
    with suppress(ValueError):
        x1, y1, x2, y2 = map(float, text.split(","))
        return x1, y1, x2, y2
    raise argparse.ArgumentTypeError(f"{text!r} is not four numbers, such as 0.5,0,0.5,1")


def run(arguments: argparse.Namespace) -> int:
    flags.tune_process(arguments)
    sources = api.images_and_videos(arguments.sources)
    api.require_replaceable(arguments.json, api.RESULT_JSON, sources)
    return _detect(sources, arguments)


def _detect(sources: list[Path | str], arguments: argparse.Namespace) -> int:
    failures = Failures()
    model = _load_model_or_cascade(arguments)
    has_names = bool(arguments.cascade or getattr(model, "names", None))
    search = _search_with(model, arguments)
    writing = api.writing_detections(search, arguments.out, arguments.json, arguments.save_labels)
    writer = None
    try:
        with profile.tracing(arguments.profile), writing as writer:
            _work_through(writer, sources, arguments.outlines, has_names, failures)
    finally:  # Ctrl-C is how a camera ends
        if writer and writer.prelabels:
            _print_prelabels(writer.prelabels, has_names)
        if writer and writer.counts_file and writer.counts_file.exists():
            print(printable(f"Crossed the line: {_describe_counts(writer.counts)} -> {writer.counts_file}"))
    print(f"Wrote {printable(writer.result_file)}")
    if not has_names:
        print("The classes go by their numbers; --names or --data gives them names")
    return failures.exit_code


def _work_through(
    writer: "api.DetectionWriter",
    sources: list[Path | str],
    outlines: bool,
    has_names: bool,
    failures: Failures,
) -> None:
    with closing(writer.each(sources, outlines)) as results:
        clock = _Clock()
        for count, result in enumerate(results, 1):
            if isinstance(result, api.UnreadableImage):
                failures.report(result.error)
            elif isinstance(result, api.VideoInProgress):
                with failures.of_source(result.source):
                    _follow_video(result)
            elif not writer.prelabels:
                found = _describe(result.findings.detections, has_names)
                print(printable(f"{result.image}: {found} -> {result.picture}"))
            elif clock.is_time_to_print():  # pre-labels are listed at the end, in another order
                print(f"{count} of {len(sources)}", flush=True)


def _search_with(
    model: "jaxnet.Model | jaxnet.ExportedModel | jaxnet.Cascade", arguments: argparse.Namespace
) -> "api.Search":
    line, *other_lines = arguments.line or [None]
    if other_lines:
        raise JaxnetError("--line is given more than once; run the command once for each line")
    detector = api.BatchDetector(
        model,
        arguments.thresh,
        arguments.nms,
        arguments.devices,
        arguments.tile,
        classes=arguments.classes and ",".join(arguments.classes),
        agnostic_nms=arguments.agnostic_nms,
    )
    return api.Search(detector, arguments.track, line, for_labels=bool(arguments.save_labels))


def _load_model_or_cascade(
    arguments: argparse.Namespace,
) -> "jaxnet.Model | jaxnet.ExportedModel | jaxnet.Cascade":
    values = vars(arguments)
    cascade_options = {name: values[name] for name in _CASCADE_OPTIONS if values[name] is not None}
    has_cascade_flags = arguments.cascade or cascade_options
    has_net_flags = arguments.model or arguments.cfg or arguments.weights or arguments.set
    names_a_net = arguments.model or (arguments.cfg and arguments.weights)
    if names_a_net and not has_cascade_flags:
        if api.is_export(arguments.model):
            return flags.load_export(arguments, arguments.names or arguments.data)
        return flags.load_named_model(flags.model_files(arguments), arguments)
    if arguments.cascade and not has_net_flags:
        cascade = jaxnet.load_cascade(arguments.cascade, **cascade_options)
        return api.with_cascade_name(cascade, arguments.data, arguments.names)
    raise JaxnetError("give either --cfg and --weights, or --model, or --cascade with its options")


def _describe(detections: "jaxnet.Detections", has_names: bool) -> str:
    prefix = "" if has_names else "class "
    counts = Counter(detections.names).most_common()
    return ", ".join(f"{count} x {prefix}{name}" for name, count in counts) or "nothing"


def _describe_counts(counts: dict[str, dict[str, int]]) -> str:
    rows = (f"{name} {count['in']} in, {count['out']} out" for name, count in counts.items())
    return "; ".join(rows) or "nothing"


def _print_prelabels(prelabels: "api.PrelabelSet", has_names: bool) -> None:
    ranked = prelabels.least_certain_first()
    if not prelabels.review_list.exists():
        return
    print("The least certain images first:")
    for each in ranked[:_LEAST_CERTAIN_SHOWN]:
        print(
            printable(f"  {each.certainty:.2f}  {each.image.name}: {_describe(each.detections, has_names)}")
        )
    if len(ranked) > _LEAST_CERTAIN_SHOWN:
        print(printable(f"  and {len(ranked) - _LEAST_CERTAIN_SHOWN} more, in {prelabels.review_list}"))
    folder = shlex.quote(str(prelabels.folder))
    print(
        printable(f"Wrote model-labelled images to {folder}. Correct them, then: jaxnet add PROJECT {folder}")
    )


class _Clock:
    def __init__(self) -> None:
        self._last_printed = time.monotonic()

    def is_time_to_print(self) -> bool:
        now = time.monotonic()
        is_time = now - self._last_printed > _SECONDS_BETWEEN_LINES
        if is_time:
            self._last_printed = now
        return is_time


def _follow_video(video: "api.VideoInProgress") -> None:
    """Runs through the frames, and prints their count and rate now and then, with any counts at a line."""
    line = video.source
    try:
        for count, findings in enumerate(video.frames, 1):
            if count == 1:  # the clocks start here, since the first frame has waited for the compiler
                start = time.monotonic()
                clock = _Clock()
            rate = (count - 1) / max(time.monotonic() - start, 1e-9)
            line = f"{video.source}: {count} frames at {rate:.1f} a second"
            if findings.line:
                line += f"; {_describe_counts(findings.counts)}"
            if clock.is_time_to_print():
                print(printable(line), flush=True)
    finally:
        video.frames.close()
        if video.out.exists():
            print(printable(f"{line} -> {video.out}"))
