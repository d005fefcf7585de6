"""Darknet's `detector` commands but `train`, and `detect`, which is short for `detector test`."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import jaxnet
from jaxnet import compat
from jaxnet.cli import output
from jaxnet.cli.darknet.arguments import DarknetArguments
from jaxnet.cli.output import Failures
from jaxnet.cli.signals import stopping_as_by_ctrl_c
from jaxnet.errors import printable

TEST_FLAGS = {
    "-thresh": 0.25,
    "-ext_output": False,
    "-letter_box": False,
    "-out": "",
    "-save_labels": False,
    "-replace_labels": False,
}
DETECT_FLAGS = TEST_FLAGS | {"-thresh": 0.24, "--names": ""}
DEMO_FLAGS = {
    "-c": 0,
    "-out_filename": "",
    "-json_file_output": "",
    "-prefix": "",
    "-time_limit_sec": 0,
    "-dontdraw_bbox": False,
}
MAP_FLAGS = {"-iou_thresh": 0.5, "-points": 0}
ANCHOR_FLAGS = {"-num_of_clusters": 5, "-width": 0, "-height": 0}


def test(arguments: DarknetArguments) -> int:
    """Detects in images. One that cannot be read is reported, and the others are still done."""
    compat.require_result_file(arguments["-out"])
    return _test_images(arguments.load_model(), arguments)


def detect(arguments: DarknetArguments) -> int:
    """`test` without a `.data` file."""
    compat.require_result_file(arguments["-out"])
    model = compat.with_default_names(arguments.load_model(), arguments["--names"])
    return _test_images(model, arguments)


def _test_images(model: "jaxnet.Model", arguments: DarknetArguments) -> int:
    result_file = arguments["-out"]
    if arguments["IMAGE"]:  # typed paths are known only one by one
        compat.require_test_outputs(result_file, list(image_paths(arguments["IMAGE"])))
    failures = Failures()
    with compat.result_json(result_file) as add_frame:
        for path in image_paths(arguments["IMAGE"]):
            compat.require_test_outputs(result_file, [path])
            for index, layer_type in compat.detection_layers(model):
                print(f" Detection layer: {index} - type = {layer_type} ")
            with failures.of_source(path):
                detections, seconds = compat.detect_and_draw(model, path, arguments["-thresh"])
                print(f"{printable(path)}: Predicted in {1000 * seconds:f} milli-seconds.")
                _print_objects(detections, arguments["-ext_output"])
                add_frame(detections.shown(), path)
                if arguments["-save_labels"]:
                    compat.write_label_file(path, detections, arguments["-replace_labels"])
    if not arguments["-dont_show"]:
        print("jaxnet opens no window; the last picture is predictions.jpg", file=sys.stderr)
    return failures.exit_code


def image_paths(given: str | None) -> Iterator[str]:
    """Yields the given image, the images of the given folder, or else the paths on the standard input."""
    if not given:
        yield from _ask_for_paths()
    elif Path(given).is_dir():
        yield from map(str, compat.list_images(given))
    else:
        yield given


def _ask_for_paths() -> Iterator[str]:
    """Prompts for each path, and yields it as it comes. Blank lines are skipped."""
    prompt = "Enter Image Path: "
    print(prompt, end="", flush=True)
    for line in output.input_lines():
        path = compat.typed_path(line)
        if path is not None:
            yield path
            print(prompt, end="", flush=True)


def _print_objects(detections: "jaxnet.Detections", with_boxes: bool) -> None:
    """Prints as `test` does: a line for each class of each box."""
    listed = compat.left_to_right(detections)
    for name, score, xyxy in zip(listed.names, listed.scores, listed.xyxy.tolist(), strict=True):
        left, top, right, bottom = xyxy
        box = _box_text(left, top, right - left, bottom - top) if with_boxes else ""
        print(f"{printable(name)}: {score:.0%}{box}")
    sys.stdout.flush()


def _print_demo_objects(detections: "jaxnet.Detections", with_boxes: bool) -> None:
    """Prints as `demo` does: a line for each box, with all its classes."""
    for classes, xywh in compat.demo_boxes(detections):
        labels = ", ".join(f"{printable(name)}: {score:.0%} " for name, score in classes)
        print(labels + (_box_text(*xywh) if with_boxes else ""))


def _box_text(left: float, top: float, width: float, height: float) -> str:
    return f"\t(left_x: {left:4.0f}   top_y: {top:4.0f}   width: {width:4.0f}   height: {height:4.0f})"


@stopping_as_by_ctrl_c()
def demo(arguments: DarknetArguments) -> None:
    """Detects in a video, or in what a camera sees."""
    compat.require_result_file(arguments["-json_file_output"], [arguments["VIDEO"] or ""])
    writes_files = any(arguments[flag] for flag in ("-out_filename", "-json_file_output", "-prefix"))
    frames = compat.demo_frames(
        arguments.load_model(),
        arguments["VIDEO"] or arguments["-c"],
        threshold=arguments["-thresh"],
        devices=arguments.devices,
        out=Path(arguments["-out_filename"]) if arguments["-out_filename"] else None,
        picture_prefix=arguments["-prefix"],
        draw=not arguments["-dontdraw_bbox"],
    )
    start = time.monotonic()
    previous = start
    with closing(frames), compat.result_json(arguments["-json_file_output"]) as add_frame:
        for count, detections in enumerate(frames, 1):
            now = time.monotonic()
            elapsed = now - start
            frame_seconds = max(now - previous, 1e-4)
            previous = now
            print("Objects:\n")
            _print_demo_objects(detections, arguments["-ext_output"])
            print(f"\nFPS:{1 / frame_seconds:.1f} \t AVG_FPS:{count / elapsed:.1f}", flush=True)
            add_frame(detections.shown(), None)
            is_in_vain = output.output_failure() and not writes_files  # a camera would go on for ever
            if is_in_vain or 0 < arguments["-time_limit_sec"] < elapsed:
                break
    print("input video stream closed. ")


def mean_ap(arguments: DarknetArguments) -> None:
    iou, points = arguments["-iou_thresh"], arguments["-points"]
    result = compat.measure_map(
        arguments.load_model(),
        arguments["DATA"],
        iou_thresh=iou,
        thresh=arguments["-thresh"],
        points=points,
        devices=arguments.devices,
    )
    truths = sum(row.truths for row in result.classes)
    print(f"\n detections_count = {result.detections}, unique_truth_count = {truths}  ")
    for class_id, (name, row) in enumerate(zip(result.names, result.classes, strict=True)):
        counts = f"(TP = {row.true_positives}, FP = {row.false_positives})"
        print(f"class_id = {class_id}, name = {printable(name)}, ap = {100 * row.ap:.2f}%   \t {counts} ")
    _print_confident_detections(result, truths)
    method = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    print(f"\n IoU threshold = {100 * iou:2.0f} %, used {method} ")
    mean = sum(row.ap for row in result.classes) / len(result.classes)
    print(f" mean average precision (mAP@{iou:.2f}) = {mean:f}, or {100 * mean:.2f} % ")


def _print_confident_detections(result: "compat.MapResult", truths: int) -> None:
    threshold, precision, recall, f1 = result.point
    hits = sum(row.true_positives for row in result.classes)
    false_positives = sum(row.false_positives for row in result.classes)
    prefix = f" for conf_thresh = {threshold:.2f},"
    print(f"\n{prefix} precision = {precision:.2f}, recall = {recall:.2f}, F1-score = {f1:.2f} ")
    counts = f"TP = {hits}, FP = {false_positives}, FN = {truths - hits}"
    print(f"{prefix} {counts}, average IoU = {100 * result.mean_iou:.2f} % ")


def valid(arguments: DarknetArguments) -> None:
    """Writes detections for an outside scorer."""
    images, folder = compat.write_results(
        arguments.load_model(), arguments["DATA"], arguments["-out"], arguments.devices
    )
    print(f"Wrote the detections in {images} images to {printable(folder)}")


def calc_anchors(arguments: DarknetArguments) -> None:
    report = compat.calc_anchors(
        arguments["DATA"],
        arguments["-num_of_clusters"],
        arguments["-width"],
        arguments["-height"],
        arguments["--seed"],
    )
    print(f"\n{report.counters}")
    print(f"\n avg IoU = {100 * report.mean_iou:.2f} % ")
    print("\nSaving anchors to the file: anchors.txt ")
    print(f"anchors = {report.anchors}")
