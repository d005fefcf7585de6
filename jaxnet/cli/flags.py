"""The flags that several commands share. Nothing here imports JAX before it is needed."""

import argparse
from pathlib import Path

import jaxnet
from jaxnet import api
from jaxnet.errors import JaxnetError


def add_model(parser: argparse.ArgumentParser) -> None:
    """Adds the two ways to name a net: `--model`, and `--cfg`."""
    parser.add_argument(
        "--model", metavar="M", help="a project's folder, a name from `jaxnet models`, or an .onnx file"
    )
    parser.add_argument("--cfg", help="in place of --model: a cfg file, or a shipped one such as yolo.cfg")
    add_cfg_options(parser)


def add_weights(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, metavar="FILE", help="for --cfg, or in place of the model's")


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="by default the project's, or the .data beside the cfg")


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that change how a cfg is read."""
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_parse_setting,
        metavar="KEY=VALUE",
        help="override a key of [net], or of all heads",
    )
    add_dialect(parser)


def add_dialect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dialect",
        choices=api.DIALECTS,
        default=api.DEFAULT_DIALECT,
        type=str.lower,
        help="whose Darknet to follow (%(default)s)",
    )


def add_training(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments that say what is trained, what it starts from, and where it goes."""
    parser.add_argument("project", nargs="?", type=Path, metavar="PROJECT", help="a folder from `jaxnet new`")
    add_model(parser)
    parser.add_argument(
        "--freeze", metavar="N|backbone", help="keep the first N layers, or the backbone, as they are"
    )
    parser.add_argument(
        "--weights", type=Path, metavar="FILE", help="whole or cut weights to start from (the project's)"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="by default the .data's backup, else runs/<cfg>"
    )
    parser.add_argument(
        "--clear", action="store_true", help="start at iteration 0; an earlier run is moved aside"
    )


def add_names(parser: argparse.ArgumentParser) -> None:
    names = parser.add_mutually_exclusive_group()
    names.add_argument("--data", type=Path, help="a .data file, for its class names (the model's own)")
    names.add_argument("--names", type=Path, metavar="FILE", help="class names, one on each line")


def add_thresholds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--thresh", type=float, metavar="T", help="least score (the model's, or 0.25)")
    parser.add_argument("--nms", type=float, metavar="T", help="most overlap (the model's, or 0.45)")


def add_font(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--font", metavar="FILE", help="a .ttf, .otf or .ttc for the class names in pictures")


def add_tile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tile", action="store_true", help="also look at tiles, for small objects in large images"
    )


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision", choices=api.PRECISIONS, default="auto", help="of the convolutions (%(default)s)"
    )


def add_order(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that decide which samples a training sees, and in which order."""
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="of all random choices (%(default)s)"
    )
    parser.add_argument(
        "--shuffle", choices=api.SHUFFLE_MODES, default="global", type=str.lower, help="(%(default)s)"
    )
    parser.add_argument("--subset", type=float, default=1, metavar="SHARE", help="of the images to use (all)")
    parser.add_argument("--balance", action="store_true", help="draw each class equally often")


def add_devices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--devices", type=int, metavar="N", help="how many to use (all)")


def model_files(arguments: argparse.Namespace) -> "api.ModelFiles":
    """The files that the flags of `add_model` and `add_weights` name."""
    return api.chosen_files(arguments.model, arguments.cfg, getattr(arguments, "weights", None))


def training_files(arguments: argparse.Namespace) -> "api.TrainingFiles":
    return api.training_files(
        project=arguments.project,
        model=arguments.model,
        cfg=arguments.cfg,
        weights=arguments.weights,
        data=arguments.data,
        out=arguments.out,
    )


def training_overrides(arguments: argparse.Namespace) -> dict[str, str]:
    """The values of `--set` and of `--freeze`."""
    overrides = dict(arguments.set)
    if arguments.freeze is not None:
        if "freeze" in overrides:
            raise JaxnetError("--freeze and --set freeze are the same option; give only one")
        overrides["freeze"] = arguments.freeze
    return overrides


def read_cfg(files: "api.ModelFiles", arguments: argparse.Namespace) -> "jaxnet.NetSpec":
    return jaxnet.read_cfg(files.cfg, arguments.dialect, overrides=dict(arguments.set))


def load_model(
    files: "api.ModelFiles", arguments: argparse.Namespace, names: Path | None = None
) -> "jaxnet.Model":
    return api.load_files(
        files, names, precision=arguments.precision, dialect=arguments.dialect, overrides=dict(arguments.set)
    )


def load_named_model(files: "api.ModelFiles", arguments: argparse.Namespace) -> "jaxnet.Model":
    """Loads the model with the class names of `--names` or `--data`, or else with its own.

    Where `--thresh` was left out, it says what a project has in its place.
    """
    model = load_model(files, arguments, arguments.names)
    if files.data and getattr(arguments, "thresh", 0) is None:
        api.log_threshold(model, files.data)
    return model if arguments.names else api.with_class_names(model, arguments.data)


def load_export(arguments: argparse.Namespace, names: Path | None = None) -> "jaxnet.ExportedModel":
    """Opens the file of `--model`, of which `api.is_export` holds."""
    given = {
        "--cfg": arguments.cfg,
        "--weights": arguments.weights,
        "--set": arguments.set,
        "--dialect": arguments.dialect != api.DEFAULT_DIALECT,
        "--precision": arguments.precision != "auto",
        "--profile": arguments.profile,
    }
    return api.load_export(arguments.model, names, refused=given)


def tune_process(arguments: argparse.Namespace) -> None:
    """Calls `jaxnet.tune_process`, which may import JAX, unless `--model` is an export."""
    if not api.is_export(arguments.model):
        jaxnet.tune_process()


def _parse_setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE, as in batch=32")
    return key, value
