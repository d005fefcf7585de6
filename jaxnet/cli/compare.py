"""The command `compare`."""

import argparse
import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jaxnet
from jaxnet.cli import flags
from jaxnet.cli.output import plain_table
from jaxnet.errors import printable

_WIDEST_TEXT = 110
_MOST_NAMED = 8
_VERDICTS = {
    "better": "is better than #1, by more than chance",
    "worse": "is worse than #1, by more than chance",
    "no difference": "scores the same as #1: no difference",
    "within chance": "differs from #1 by no more than chance",
    "too few images": "differs from #1, but there are too few scenes to rule out chance",
}
_LEGEND = (
    "AP is COCO's, over IoU 0.50 to 0.95; * marks a difference beyond chance. The time is the median for one "
    "decoded image: resizing, the net and NMS, without reading the file or compiling."
)


def compare_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="M", help="all that --model takes; the first is to beat")
    parser.add_argument("--data", type=Path, help="all that `new` reads (the first project's)")
    parser.add_argument(
        "--split", choices=("train", "valid", "test"), default="valid", help="to score (%(default)s)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the comparison here")
    parser.add_argument(
        "--names",
        action="append",
        nargs=2,
        default=[],
        metavar=("M", "FILE"),
        help="class names for one of the models, in place of its own",
    )
    flags.add_devices(parser)
    flags.add_precision(parser)


def compare(arguments: argparse.Namespace) -> None:
    """Score several models on the same images, and tell whether they differ by more than chance."""
    jaxnet.tune_process()
    comparison = jaxnet.compare(
        arguments.models,
        arguments.data,
        split=arguments.split,
        json=arguments.json,
        names=dict(arguments.names),
        precision=arguments.precision,
        devices=arguments.devices,
    )
    tables = ["\n".join(table(comparison)) for table in (_model_table, _class_table)]
    notes, verdicts = ("\n".join(map(_wrapped, texts(comparison))) for texts in (_notes, _verdicts))
    print(notes, *tables, _wrapped(_LEGEND), verdicts, sep="\n\n")


def _wrapped(text: str) -> str:
    width = min(shutil.get_terminal_size().columns, _WIDEST_TEXT)
    return textwrap.fill(printable(text), width, break_long_words=False, break_on_hyphens=False)


def _notes(comparison: "jaxnet.Comparison") -> Iterator[str]:
    """Which images were scored. Models go by their numbers in the first table."""
    images, models = comparison["images"], dict(enumerate(comparison["models"], 1))
    yield f"Scored on {images:,} {comparison['split']} images of {comparison['data']}."
    if comparison["measure"] != "box":
        yield f"AP is the {comparison['measure']} AP, and mAP@0.50 matches as that does."
    elif any("measure" in model for model in models.values()):
        yield "Only the boxes are compared, since the models and the labels do not all have the same shapes."
    if comparison["left_out"]:
        counts = [f"#{number} on {own:,}" for number, model in models.items() if (own := model["trained_on"])]
        yield f"Left out {comparison['left_out']:,} that a model has trained on ({', '.join(counts)})."
    if unknown := [f"#{number}" for number, model in models.items() if model["trained_on"] is None]:
        yield f"Nothing is known of the training images of {', '.join(unknown)}."
    if comparison["resembling"]:
        yield f"{comparison['resembling']:,} closely resemble a model's training images, which flatters it."
    if comparison["groups"] < images:
        yield f"The images show {comparison['groups']:,} scenes, since near-copies count as one."


def _model_table(comparison: "jaxnet.Comparison") -> list[str]:
    titles = {"coco_ap": "AP", "map50": "mAP@0.50"}
    if comparison["measure"] != "box":
        titles |= {"coco_ap": f"{comparison['measure']} AP", "box_ap": "box AP"}
    models: Sequence[Mapping[str, Any]] = comparison["models"]
    rows = [
        (
            f"#{number} {model['name']}",
            *(f"{model[key]:.4f}" for key in titles),
            f"{model['milliseconds']:.1f}",
        )
        for number, model in enumerate(models, 1)
    ]
    return plain_table(("model", *titles.values(), "ms/image"), rows)


def _class_table(comparison: "jaxnet.Comparison") -> list[str]:
    """Each model's AP for each class with labels, and after any but the first its difference from that."""
    first, *others = comparison["models"]
    titles = ["class", "labels", "AP #1"]
    for number in range(2, len(others) + 2):
        titles += [f"AP #{number}", f"#{number} - #1"]
    rows = []
    for class_id, of_class in enumerate(first["classes"]):
        if first["class_ap"][class_id] is None:
            continue
        row = [of_class["name"], of_class["truths"], _class_ap(first, class_id)]
        for model, difference in zip(others, comparison["differences"], strict=True):
            row += [_class_ap(model, class_id), _marked(difference, class_id)]
        rows.append(row)
    return [line.rstrip() for line in plain_table(titles, rows)]


def _class_ap(model: Mapping[str, Any], class_id: int) -> str:
    is_lacking = model["classes"][class_id]["name"] in model["lacking_classes"]
    return "-" if is_lacking else f"{model['class_ap'][class_id]:.3f}"


def _marked(of_model: Mapping[str, Any], class_id: int) -> str:
    difference = of_model["classes"][class_id]
    mark = "*" if difference["verdict"] in ("better", "worse") else ""
    return f"{mark}{difference['difference']:+.3f}"


def _verdicts(comparison: "jaxnet.Comparison") -> Iterator[str]:
    for number, model in enumerate(comparison["models"], 1):
        if lacking := model["lacking_classes"]:
            rest = f" and {len(lacking) - _MOST_NAMED} more" if len(lacking) > _MOST_NAMED else ""
            yield f"#{number} lacks classes, which count as missed: {', '.join(lacking[:_MOST_NAMED])}{rest}."
    for number, difference in enumerate(comparison["differences"], 2):
        yield from _verdict(f"#{number}", difference)
        if shared := difference["shared_classes"]:
            yield from _verdict(f"On the classes that both have, #{number}", shared)


def _verdict(subject: str, difference: Mapping[str, Any]) -> Iterator[str]:
    yield f"{subject} {_VERDICTS[difference['verdict']]}."
    if difference["verdict"] == "too few images":
        yield "   AP {difference:+.4f}".format_map(difference)
    elif difference["verdict"] != "no difference":
        yield "   AP {difference:+.4f}, with a 95% interval from {low:+.4f} to {high:+.4f}".format_map(
            difference
        )
