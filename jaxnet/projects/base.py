"""The cfg, and any pretrained weights, that a new project starts from."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jaxnet.errors import JaxnetError, StrPath
from jaxnet.formats.cfg import SHIPPED_CFGS, find_cfg, read_sections
from jaxnet.formats.class_names import list_names, match_names
from jaxnet.formats.datafile import read_data, read_names
from jaxnet.layers.base import KINDS
from jaxnet.layers.heads.base import Head
from jaxnet.network.options.recipe import DARKNET, MODERN, RECIPES
from jaxnet.network.spec import NetSpec, read_cfg
from jaxnet.projects.model_files import ModelFiles, resolve_model
from jaxnet.projects.start_weights import Pretrained
from jaxnet.zoo.coco import COCO_NAMES

_log = logging.getLogger("jaxnet")

_COCO_CFGS = ("yolo-fastest-1.1", "yolov3-tiny", "yolov4-tiny", "yolov4", "yolov7-tiny")


@dataclass(frozen=True)
class Base:
    """What a new project starts from.

    Attributes:
        name: For messages.
        spec: Its cfg, read with the user's overrides.
        class_names: Those that the pretrained weights know. It is empty if nothing names them.
        is_modern: Whether the project gets the modern recipe, or else Darknet's.
        is_default_detector: Whether it is the small shipped net, for want of any other.
    """

    name: str
    spec: NetSpec
    pretrained: Pretrained | None
    class_names: tuple[str, ...]
    is_modern: bool
    is_default_detector: bool

    @classmethod
    def find(
        cls,
        model: StrPath | None,
        cfg: StrPath | None,
        weights: StrPath | None,
        has_boxes: bool,
        recipe: str | None,
        dialect: str,
        overrides: Mapping[str, object],
    ) -> "Base":
        """Reads the base that the arguments of `new_project` name, or the default for such labels."""
        files = _find_files(model, cfg, weights, has_boxes)
        is_modern = _choose_recipe(files.cfg, recipe) == MODERN
        if is_modern:  # so that the overrides may hold the keys that only this recipe has
            overrides = {"recipe": MODERN, **overrides}
        spec = read_cfg(files.cfg, dialect, overrides=overrides)
        if bool(spec.detectors) != has_boxes:
            mismatch = "boxes, but this is no detector" if has_boxes else "no boxes, but this is a detector"
            flag = "--model" if model else "--base"
            raise JaxnetError(f"the images have {mismatch}; choose another {flag}", model or spec.file)
        class_names = files.names or ()
        return cls(
            name=Path(model or weights or files.cfg).name,
            spec=spec,
            pretrained=Pretrained.read(spec, files.weights) if files.weights else None,
            class_names=class_names if len(class_names) == spec.named_classes else (),
            is_modern=is_modern,
            is_default_detector=has_boxes and not (model or cfg or weights),
        )

    def match_classes(self, names: Sequence[str]) -> list[int | None]:
        """Returns the base's class id for each name, or None for a new one. Logs what the base knows."""
        matches = match_names(names, self.class_names)
        if self.pretrained is None:
            flag = "--model yolox-nano" if self.spec.detectors else "--model resnet18"
            _log.info("Start: %s from scratch. A pretrained start is far better: %s", self.name, flag)
        elif not self.pretrained.is_whole:
            _log.info(
                "Start: the %d layers of %s; the others are new", len(self.pretrained.layers), self.name
            )
        else:
            known = [name for name, match in zip(names, matches, strict=True) if match is not None]
            knowledge = f"it already knows {list_names(known)}" if known else "all classes start afresh"
            _log.info("Start: %s with all its layers; %s", self.name, knowledge)
        return matches


def _find_files(
    model: StrPath | None, base: StrPath | None, weights: StrPath | None, has_boxes: bool
) -> ModelFiles:
    """Returns the files to start from. Only a `model` of the zoo opens a connection."""
    if model is not None:
        return resolve_model(model)
    if weights is None:
        default_cfg = SHIPPED_CFGS / ("yolo.cfg" if has_boxes else "classes.cfg")
        return ModelFiles(cfg=find_cfg(base or default_cfg), weights=None, names=None, data=None)
    cfg = find_cfg(base) if base else _shipped_cfg_of(Path(weights))
    return ModelFiles(cfg=cfg, weights=Path(weights), names=_names_of(cfg), data=None)


def _choose_recipe(cfg: Path, requested: str | None) -> str:
    """The recipe that is requested or, by default, the modern one if it can train the cfg's heads."""
    kinds = [KINDS[section.name] for section in read_sections(cfg) if section.name in KINDS]
    head_kinds = {kind.kind for kind in kinds if issubclass(kind, Head)}
    # AlexeyAB's classifiers follow their softmax with a [cost].
    suits_modern = head_kinds in ({"yolo"}, {"softmax"}, {"softmax", "cost"})
    if requested is None:
        return MODERN if suits_modern else DARKNET
    recipe = requested.strip().lower()
    if recipe not in RECIPES:
        raise JaxnetError(f"recipe {requested!r} is unknown; use {' or '.join(RECIPES)}")
    if recipe == MODERN and not suits_modern:
        raise JaxnetError("the modern recipe needs [yolo] heads or a [softmax]; use --recipe darknet", cfg)
    return recipe


def _shipped_cfg_of(weights: Path) -> Path:
    for cfg in SHIPPED_CFGS.glob("*.cfg"):
        if weights.name.lower().startswith(f"{cfg.stem}."):
            return cfg
    raise JaxnetError("is named after no shipped cfg; give the cfg of these weights as --base", weights)


def _names_of(cfg: Path) -> tuple[str, ...] | None:
    """The classes of a cfg's weights, if a file of its name lists them or it is a well-known net for COCO."""
    if cfg.with_suffix(".names").is_file():
        return read_names(cfg.with_suffix(".names"), None)
    if cfg.with_suffix(".data").is_file():
        with suppress(JaxnetError):  # it may describe files that stayed on another machine
            return read_data(cfg.with_suffix(".data")).class_names(None)
    return COCO_NAMES if cfg.stem in _COCO_CFGS else None
