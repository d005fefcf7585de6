"""`jaxnet new`: from a labelled folder to a cfg, a `.data` file and starting weights."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np

from jaxnet.data.dataset import TEST, TRAIN, VALID, Dataset
from jaxnet.data.reading.folder import read_folder
from jaxnet.data.reading.options import Choices, FolderOptions
from jaxnet.data.splitting.splits import COPY_OF_SCORED, settle_splits
from jaxnet.data.tiled_set import plain_crop
from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats import limits
from jaxnet.formats.cfg import as_written
from jaxnet.formats.files import require_writable, writing
from jaxnet.formats.shape_kind import POINT_KEYS, ShapeKind
from jaxnet.image.resize import stretch_to_bytes
from jaxnet.network.calibration import recalibrate_batch_norm
from jaxnet.network.model import Model
from jaxnet.network.spec import NetSpec
from jaxnet.projects import budget, defaults
from jaxnet.projects.base import Base
from jaxnet.projects.cfg_changes import CfgChanges
from jaxnet.projects.data_files import file_safe, write_data_files, write_left_out
from jaxnet.projects.folder import START_WEIGHTS, Manifest, ProjectFolder, run_files
from jaxnet.projects.mirroring import keep_labels_true
from jaxnet.projects.net_input import choose_input, choose_pixel_range
from jaxnet.projects.revision import revising, settle_interrupted_revision
from jaxnet.projects.schedule import choose_schedule
from jaxnet.projects.shape_branches import fit_branches, require_room_for_branches, with_branches
from jaxnet.projects.start_weights import Pretrained, carry_over
from jaxnet.projects.turning import choose_angle

_log = logging.getLogger("jaxnet")

_ENOUGH_BOXES_FOR_ANCHORS = 60


class ProjectPaths(NamedTuple):
    """The files to train with. `weights` is None unless there are starting weights."""

    cfg: Path
    data: Path
    weights: Path | None


def new_project(
    folder: StrPath,
    out: StrPath,
    base: StrPath | None = None,
    weights: StrPath | None = None,
    *,
    anchors: bool = False,
    valid: float = 0.2,
    seed: int = 0,
    dialect: str | None = None,
    overrides: Mapping[str, object] | None = None,
    model: StrPath | None = None,
    size: int | None = None,
    tile: int | None = None,
    epochs: int | None = None,
    recipe: str | None = None,
    resplit: bool = False,
    **options: Unpack[FolderOptions],
) -> ProjectPaths:
    """Copies a labelled folder into a Darknet project with a fitting cfg.

    Args:
        folder: Images with labels as a labelling tool exports them, or with a subfolder for each class. It
            may also be a file that describes them, such as a `data.yaml`. It is never changed.
        out: An empty or new folder, whose name the files take.
        base: The cfg to start from. By default it is the shipped one that `weights` is named after or,
            without weights, a small net that learns from scratch.
        weights: Pretrained weights for `base`, whole or cut.
        anchors: Fits the anchors to the bounding boxes. The default detector does so anyway from 60 boxes on.
        valid: The share of the images to score on, unless the folder has a split of its own.
        seed: Fixes that split, and the search for anchors.
        dialect: The fork that `base` is written for: `alexeyab`, the default, or `pjreddie`.
        overrides: Values for keys of `[net]` or of the heads. They prevail over every choice made here.
        model: The pretrained model to start from, in place of `base` and `weights`: a name of the zoo,
            a YOLOX `.onnx` file or another project.
        size: The longer side of the input. By default it suits the model, the images and their objects.
        tile: Trains a detector on crops of this side at full resolution, in place of images that are shrunk
            to `size`. The project then detects and scores on tiles. An epoch has one crop of each image.
        epochs: The length of the training. By default it suits the set, the net and the device.
        recipe: `modern` or `darknet`. By default it is `modern` for `[yolo]` heads and for classifiers.
        resplit: Splits the folder's own `train` and `valid` anew.
        options: `FolderOptions`.
    """
    choices = Choices(**options)
    out = Path(out)
    overrides = {key.strip().lower(): value for key, value in (overrides or {}).items()}
    if "recipe" in overrides:
        recipe = str(overrides.pop("recipe"))
    if model is not None and (base or weights):
        raise JaxnetError("--model stands for both a cfg and weights; leave out --base and --weights")
    _check_numbers(valid, seed, size, tile, epochs)
    _require_empty(out)

    found = read_folder(Path(folder), choices)
    splits, copies = settle_splits(_pooled(found.splits) if resplit else found.splits, valid, seed)
    left_out = [*found.left_out, *(f"{image}: {COPY_OF_SCORED}" for image in copies)]
    if (kind := splits[TRAIN].shapes) and kind.points:
        kind = _take_point_keys(kind, overrides)
        splits = {split: replace(dataset, shapes=kind) for split, dataset in splits.items()}
    train = splits[TRAIN]
    class_names = train.names or _numbers_as_names(splits, found.stated_classes)
    _log_counts(splits, len(class_names))
    start = Base.find(model, base, weights, train.boxes, recipe, dialect, overrides)
    if train.shapes:
        require_room_for_branches(start, train.shapes)
    matches = start.match_classes(class_names)

    changes = CfgChanges(start.spec, start.inherited)
    changes.set_classes(matches)
    net_input = choose_input(start, train, size, tile, epochs, overrides)
    changes.set_net(net_input.values)
    if not start.spec.options.pixel_range and (pixel_range := choose_pixel_range(train)):
        changes.set_net({"pixel_range": str(pixel_range)})
    changes.adopt_recipe(start.recipe)
    changes.make_room_for_boxes(start.recipe, train)
    keep_labels_true(changes, train, class_names)
    if (train.shapes or start.spec.options.shapes) and not changes.is_overridden("angle"):
        changes.set_net({"angle": choose_angle(train)})
    changes.set_net(choose_schedule(start, len(train), net_input, epochs, len(class_names), overrides))
    has_enough_boxes = len(found.splits[TRAIN].labels.all.counted) >= _ENOUGH_BOXES_FOR_ANCHORS
    if anchors or (start.is_default_detector and has_enough_boxes):
        mean_iou = changes.fit_anchors(net_input.box_sides, net_input.size, seed)
        _log.info("Anchors: fitted to the boxes, with a mean IoU of %.2f", mean_iou)

    name = file_safe(out.resolve().name)
    with _drafting(out) as drafts:
        spec = changes.write(drafts / f"{name}.cfg")
        if spec.classes != len(class_names):
            cause = f"would have {spec.classes} outputs for {len(class_names)} classes"
            cure = "choose a --base that has [avgpool] or [connected] before its head"
            raise JaxnetError(f"{cause}; {cure}", start.spec.file)
        branched = fit_branches(spec, train.shapes)
        if pretrained := start.pretrained:
            first_model = with_branches(_start_model(pretrained, spec, matches, train), branched)
            layers = None if pretrained.is_whole else len(pretrained.layers)  # a cut file stays cut
            first_model.save(drafts / START_WEIGHTS, layers=layers)
        write_data_files(drafts / f"{name}.data", splits, class_names, choices.link)
        write_left_out(drafts / f"{name}-left-out.txt", left_out)
        Manifest(spec.dialect).write(drafts)
    if expected := budget.expected_time(branched):
        _log.info("Time: %s on this CPU; `train --time MINUTES` fits the training into any other", expected)
    project = ProjectFolder.open(out)
    return ProjectPaths(project.cfg, project.data, project.start_weights)


def _check_numbers(valid: float, seed: int, size: int | None, tile: int | None, epochs: int | None) -> None:
    if not 0 < valid < 1 or seed < 0:
        raise JaxnetError(f"valid must lie between 0 and 1 and the seed be 0 or more, not {valid} and {seed}")
    for name, value in (("size", size), ("tile", tile), ("epochs", epochs)):
        if value is not None and value < 1:
            raise JaxnetError(f"{name} must be 1 or more, not {value}")
    if size is not None:
        limits.INPUT_SIDE.enforce(size, "an input of this --size", None)
    if size and tile and size != tile:
        cause = f"--tile {tile} is the size of the input too, since crops keep their resolution"
        raise JaxnetError(f"{cause}; leave out --size {size}")


def _pooled(splits: Mapping[str, Dataset]) -> dict[str, Dataset]:
    pool = Dataset.concatenate([dataset for split, dataset in splits.items() if split != TEST])
    return {TRAIN: pool, TEST: splits[TEST]} if TEST in splits else {TRAIN: pool}


def _take_point_keys(kind: ShapeKind, overrides: dict[str, object]) -> ShapeKind | None:
    """Moves what `overrides` says of the keypoints into the set's kind, since the base cfg may have none."""
    stated = {key: as_written(overrides.pop(key)) for key in POINT_KEYS if key in overrides}
    return ShapeKind.of_options(kind.as_options() | stated, file=None)


def _numbers_as_names(splits: Mapping[str, Dataset], stated_classes: int) -> tuple[str, ...]:
    highest = max(int(dataset.labels.all.class_ids.max(initial=0)) for dataset in splits.values())
    return tuple(map(str, range(max(highest + 1, stated_classes))))


def _log_counts(splits: Mapping[str, Dataset], classes: int) -> None:
    parts = [f"{len(splits[TRAIN])} images to train on", f"{len(splits[VALID])} to score"]
    parts += [f"{len(splits[TEST])} to test"] if TEST in splits else []
    _log.info("Data: %s, %s", ", ".join(parts), "1 class" if classes == 1 else f"{classes} classes")


def _require_empty(out: Path) -> None:
    require_writable(out)
    if not out.exists():
        return
    settle_interrupted_revision(out, run_files)
    if ProjectFolder.is_at(out):
        cure = "train it, bring more photos with `jaxnet add`, or choose another --out"
        raise JaxnetError(f"is not empty, but a project already; {cure}", out)
    if any(out.iterdir()):
        raise JaxnetError("is not empty; choose another --out", out)


def _start_model(
    pretrained: Pretrained, spec: NetSpec, matches: Sequence[int | None], train: Dataset
) -> Model:
    start = carry_over(pretrained, spec, matches)
    if pretrained.is_whole:
        shape = spec.options.input_shape
        that_fit = max(defaults.CALIBRATION_PIXELS // (shape.width * shape.height), 2)
        sample = train.sample(min(defaults.CALIBRATION_IMAGES, that_fit))
        images = np.stack([as_net_input(sample, index, spec) for index in range(len(sample))])
        start = recalibrate_batch_norm(start, images)
    return start


def as_net_input(dataset: Dataset, index: int, spec: NetSpec) -> np.ndarray:
    """An image at the net's size or, for a net on tiles, a crop of it."""
    height, width, channels = spec.options.input_shape
    image = dataset.images.decode(index, channels, spec.options.pixel_range)
    if spec.tiled:
        return plain_crop(image, dataset.labels[index], spec.options.augmentation, seed=index)
    return stretch_to_bytes(image, width, height)


@contextmanager
def _drafting(out: Path) -> Iterator[Path]:
    """Yields a folder whose files enter `out` together. If the block fails, a new `out` goes again."""
    existed = out.exists()
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
    try:
        with revising(out, run_files) as drafts:
            yield drafts
    except BaseException:
        if not existed:
            with suppress(OSError):
                out.rmdir()
        raise
