"""The commands that make a project and change its data: `new`, `add`, `fix` and `classes`."""

import argparse
import shlex
from collections.abc import Collection
from pathlib import Path

import jaxnet
from jaxnet.choices import SHAPE_TASKS
from jaxnet.cli import flags, output
from jaxnet.errors import JaxnetError, printable

_EPOCHS_TO_TRAIN_ON = "10"


def new_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="images with labels of any kind")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder for the project")
    parser.add_argument(
        "--model", metavar="M", help="the pretrained model: a name of the zoo, a YOLOX .onnx, or a project"
    )
    parser.add_argument(
        "--task",
        type=str.lower,
        choices=SHAPE_TASKS,
        help="also learn instance masks (segment), oriented boxes (obb) or keypoints (pose)",
    )
    parser.add_argument("--size", type=int, metavar="N", help="the input's longer side (to suit the images)")
    parser.add_argument(
        "--tile", type=int, metavar="SIDE", help="train on crops at full resolution, for small objects"
    )
    parser.add_argument(
        "--epochs", type=int, metavar="N", help="how long to train (to suit the set and the device)"
    )
    parser.add_argument(
        "--recipe", metavar="NAME", help="modern or darknet (modern, where the net allows it)"
    )
    parser.add_argument(
        "--base", metavar="CFG", help="the cfg to start from (that of --weights, else yolo.cfg)"
    )
    parser.add_argument("--weights", type=Path, metavar="FILE", help="pretrained weights, whole or cut")
    parser.add_argument("--anchors", action="store_true", help="fit the anchors to the boxes")
    parser.add_argument("--valid", type=float, default=0.2, metavar="SHARE", help="to score on (%(default)s)")
    parser.add_argument("--resplit", action="store_true", help="split the folder's own train and valid anew")
    _add_folder_flags(parser)
    flags.add_cfg_options(parser)


def new(arguments: argparse.Namespace) -> None:
    """Turn a folder of labelled images into a project that is ready to train."""
    project = jaxnet.Project.create(
        arguments.folder,
        arguments.out,
        model=arguments.model,
        task=arguments.task,
        size=arguments.size,
        tile=arguments.tile,
        epochs=arguments.epochs,
        base=arguments.base,
        weights=arguments.weights,
        recipe=arguments.recipe,
        anchors=arguments.anchors,
        valid=arguments.valid,
        resplit=arguments.resplit,
        seed=arguments.seed,
        dialect=arguments.dialect,
        overrides=dict(arguments.set),
        **_folder_options(arguments),
    )
    _print_next_command(project.path)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("project", type=Path, metavar="PROJECT", help="a folder that `jaxnet new` made")
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="images with labels of any kind")
    _add_folder_flags(parser)
    flags.add_dialect(parser)


def add(arguments: argparse.Namespace) -> None:
    """Add more labelled images, and new classes, to a project."""
    jaxnet.add_to_project(
        arguments.project,
        arguments.folder,
        seed=arguments.seed,
        dialect=arguments.dialect,
        **_folder_options(arguments),
    )
    _print_next_command(arguments.project)


def fix_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("project", type=Path, metavar="PROJECT", help="a folder that `jaxnet new` made")
    parser.add_argument("decisions", type=Path, metavar="FIXES.json", help="as the report's page saves it")


def fix(arguments: argparse.Namespace) -> int:
    """Apply the decisions on a report's suspect labels to a project."""
    project = jaxnet.Project.open(arguments.project)
    fixes = project.fix(arguments.decisions)
    failures = output.Failures()
    for refusal in fixes.refused:
        failures.report(refusal)
    print(fixes)
    if fixes.changed:
        _print_how_to_train_on(project)
    return failures.exit_code


def classes_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("project", type=Path, metavar="PROJECT", help="a folder that `jaxnet new` made")
    for flag, form, purpose in (
        ("--drop", "NAME,...", "take these classes out"),
        ("--merge", "NAME,NAME=NEW", "make one class of these"),
        ("--rename", "OLD=NEW", "give a class another name"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=form, help=f"{purpose}; may repeat")


def classes(arguments: argparse.Namespace) -> None:
    """List a project's classes, or drop, merge and rename some in its labels and weights."""
    project = jaxnet.Project.open(arguments.project)
    counts = project.classes()
    if arguments.drop or arguments.merge or arguments.rename:
        _change_classes(project, arguments, {each.name for each in counts})
        counts = project.classes()
    rows = [(each.name, class_id, *each.by_split.values()) for class_id, each in enumerate(counts)]
    print("\n".join(output.plain_table(["class", "id", *counts[0].by_split], rows)))
    if arguments.drop or arguments.merge:
        _print_how_to_train_on(project)


def _change_classes(project: "jaxnet.Project", arguments: argparse.Namespace, names: Collection[str]) -> None:
    merge: dict[str, list[str]] = {}
    for text in arguments.merge:
        members, new = _split_assignment(text, names, "--merge cat,dog=pet")
        merge.setdefault(new, []).extend(_split_names(members, names))
    rename: dict[str, str] = {}
    for text in arguments.rename:
        old, new = _split_assignment(text, names, "--rename cat=kitten")
        if rename.setdefault(old, new) != new:
            raise JaxnetError(f"--rename gives {old!r} two names; choose one")
    drop = [name for text in arguments.drop for name in _split_names(text, names)]
    project.change_classes(drop=drop, merge=merge, rename=rename)


def _split_names(text: str, names: Collection[str]) -> list[str]:
    """Splits at the commas, but for those within a class's name."""
    pieces = text.split(",")
    found = []
    while pieces:
        longest_first = range(len(pieces), 1, -1)
        length = next((count for count in longest_first if ",".join(pieces[:count]).strip() in names), 1)
        found.append(",".join(pieces[:length]).strip())
        del pieces[:length]
    return list(filter(None, found))


def _split_assignment(text: str, names: Collection[str], example: str) -> tuple[str, str]:
    """Splits at the last `=` that has only names of classes before it, or else at the first."""
    places = [place for place, character in enumerate(text) if character == "="]
    if not places:
        raise JaxnetError(f"{text!r} gives no new name; write it as in {example}")
    fitting = [place for place in places if all(name in names for name in _split_names(text[:place], names))]
    place = max(fitting, default=places[0])
    return text[:place].strip(), text[place + 1 :].strip()


def _add_folder_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="of the split (%(default)s)")
    group = parser.add_argument_group("reading the folder")
    group.add_argument("--names", type=Path, metavar="FILE", help="class names, if the folder has none")
    group.add_argument("--skip-bad", action="store_true", help="leave out damaged images, and list them")
    group.add_argument(
        "--link", action="store_true", help="hard-link the images, to take no space for copies"
    )
    group.add_argument(
        "--prefer",
        action="append",
        default=[],
        metavar="WORD",
        help="of two rival files, use the one with this suffix, name or folder",
    )
    group.add_argument(
        "--boxes-on",
        choices=("upright", "stored", "scaled"),
        type=str.lower,
        help="what boxes were drawn on, where a stated size is not the image's",
    )
    group.add_argument(
        "--unlabelled", choices=("background", "skip"), type=str.lower, help="for images without labels"
    )
    group.add_argument(
        "--unassigned", choices=("train", "valid", "skip"), type=str.lower, help="for images in neither split"
    )
    group.add_argument("--classifier", action="store_true", help="take the classes from the folders")
    group.add_argument("--reviewed", action="store_true", help="a person found the model's drafts right")


def _folder_options(arguments: argparse.Namespace) -> "jaxnet.FolderOptions":
    return jaxnet.FolderOptions(
        names=arguments.names,
        skip_bad=arguments.skip_bad,
        link=arguments.link,
        prefer=arguments.prefer,
        boxes_on=arguments.boxes_on,
        unlabelled=arguments.unlabelled,
        unassigned=arguments.unassigned,
        classifier=arguments.classifier,
        reviewed=arguments.reviewed,
    )


def _print_how_to_train_on(project: "jaxnet.Project") -> None:
    if project.was_trained:
        words = ["jaxnet", "train", str(project.path), "--epochs", _EPOCHS_TO_TRAIN_ON]
        print(f"Next, train on from the best weights:\n    {printable(shlex.join(words))}")
    else:
        _print_next_command(project.path)


def _print_next_command(project: Path) -> None:
    print(f"Next, train it:\n    {printable(shlex.join(['jaxnet', 'train', str(project)]))}")
