"""The modern recipe: dynamic label assignment, AdamW with warm-up and cosine decay, and averaged weights.

It is made for fine-tuning in hundreds of updates, where Darknet's was made for hundreds of thousands.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxnet.data.augment.detection import Sample
from jaxnet.data.augment.mosaic import augment_with_mosaic, plan_mosaics
from jaxnet.data.augment.options import Augmentation
from jaxnet.data.augment.plan import Draw, Plan
from jaxnet.formats.cfg import Section
from jaxnet.layers.base import Layer, StepContext, flatten
from jaxnet.layers.heads.base import Targets
from jaxnet.layers.heads.softmax import Softmax
from jaxnet.layers.heads.yolo import Yolo
from jaxnet.network.module import darknet_loss
from jaxnet.network.options.freezing import backbone_length, prediction_layers
from jaxnet.network.options.schedule import Place
from jaxnet.network.spec import NetSpec
from jaxnet.network.weights import Variables
from jaxnet.recipes.base import (
    Loss,
    Recipe,
    WeightAverage,
    apply_learning_rate,
    hold_back_blocked,
    kernel_mask,
    map_layers,
)
from jaxnet.recipes.modern.head_filters import slow_down_centre_filters, with_score_priors
from jaxnet.recipes.modern.yolo_loss import LOSS_TERMS, POSITIVES, SHAPE_LOSS, detection_loss

_ADAM_B2 = 0.999
_ADAM_EPSILON = 1e-6  # above rounding noise, which Adam would otherwise blow up into whole steps
_MAX_GRADIENT_NORM = 10
_FINAL_RATE_SHARE = 0.02
_AVERAGED_SHARE = 1 / 15  # of the run: about how far back the weight average reaches
_AVERAGE_WARM_UP = 10
_WARM_UP_SHARE = 1 / 15

_DARKNETS_NET_KEYS = (
    *("policy", "steps", "scales", "step", "scale", "gamma", "power"),
    *("learning_rate_min", "sgdr_cycle", "sgdr_mult"),
    *("adam", "b1", "b2", "eps", "ema_alpha", "mosaic_bound", "gaussian_noise"),
)


@dataclass(frozen=True)
class ModernRecipe(Recipe):
    """The optimizer, schedule and average, with the heads' own losses. Its subclasses bring better losses.

    Attributes:
        zoom: The largest factor by which an image of a detector's mosaic is enlarged or reduced.
        mosaic_until: The share of `max_batches` after which images are no longer mixed.
        mosaic_balance: A detector's `rare_weight`.
        weight_average: Whether the result is a moving average of the weights.
        backbone_rate: Multiplies the learning rate of the backbone.
        head_rate: Multiplies the learning rate of the layers that feed the heads.
    """

    needs = "[yolo] heads and classifiers"
    unused_net_keys: ClassVar[tuple[str, ...]] = (*_DARKNETS_NET_KEYS, "zoom", "mosaic_balance")
    # The running statistics must catch up with the plain images of a short run's last updates.
    batch_norm_momentum = 0.9

    zoom: float
    mosaic_until: float
    mosaic_balance: int
    weight_average: bool
    backbone_rate: float
    head_rate: float

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        return not spec.detectors

    @classmethod
    def read_keys(cls, net: Section) -> dict[str, Any]:
        return {
            "zoom": net.number("zoom", 1.5, low=1, high=10),
            "mosaic_until": net.number("mosaic_until", 0.8, low=0, high=1),
            "mosaic_balance": net.integer("mosaic_balance", 1, low=1, high=100),
            "weight_average": net.flag("weight_average", True),
            "backbone_rate": net.number("backbone_rate", 1, low=0),
            "head_rate": net.number("head_rate", 1, low=0),
        }

    @classmethod
    def check(cls, spec: NetSpec) -> None:
        super().check(spec)
        if not spec.options.max_batches:
            net = spec.net_section
            net.training_problems.append(
                net.problem("needs max_batches, over which its rate decays", "recipe")
            )

    @classmethod
    def project_settings(cls, is_pretrained: bool, updates: int) -> dict[str, object]:
        burn_in = round(updates * _WARM_UP_SHARE)
        return {"burn_in": burn_in, "learning_rate": 0.001, "momentum": 0.9, "decay": 0.05}

    def augmentation_at(self, options: Augmentation, iteration: int) -> Augmentation:
        if iteration > self.mosaic_until * self.spec.options.max_batches:
            return replace(options, mosaic=False, mixup=False, cutmix=False)
        return options

    def loss(self, head_inputs: Sequence[jax.Array], targets: Targets, context: StepContext) -> Loss:
        return Loss(darknet_loss(self.spec, head_inputs, targets, context), parts={})

    def normalize(self, gradient: Any, loss: Loss) -> tuple[Any, dict[str, jax.Array]]:
        return gradient, {"loss": loss.total}

    def learning_rate(self, iteration: int, seed: int) -> float:
        """Rises linearly for `burn_in` updates, and then falls along a cosine up to `max_batches`."""
        schedule = self.spec.options.schedule
        if iteration <= schedule.burn_in:
            return schedule.learning_rate * iteration / schedule.burn_in
        progress = (iteration - schedule.burn_in) / (schedule.max_batches - schedule.burn_in)
        cosine = (1 + math.cos(math.pi * progress)) / 2
        return schedule.learning_rate * (_FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * cosine)

    def optimizer(self, batch_rows: int) -> optax.GradientTransformationExtraArgs:
        """AdamW on the clipped gradient. Only kernels decay."""
        options = self.spec.options
        adamw = optax.chain(
            optax.clip_by_global_norm(_MAX_GRADIENT_NORM),
            optax.scale_by_adam(options.momentum, _ADAM_B2, _ADAM_EPSILON),
            optax.add_decayed_weights(options.decay, mask=lambda params: kernel_mask(self.spec, params)),
        )

        def update(
            gradient: Any, moments: Any, params: Any, *, learning_rate: jax.Array, iteration: jax.Array
        ) -> tuple[Any, Any]:
            gradient = hold_back_blocked(self.spec, gradient, iteration)
            direction, moments = adamw.update(gradient, moments, params)
            direction = slow_down_centre_filters(self.spec, direction)
            direction = map_layers(self.spec, lambda layer, part: self._rate_factor(layer) * part, direction)
            return apply_learning_rate(self.spec, direction, learning_rate), moments

        return optax.GradientTransformationExtraArgs(adamw.init, update)

    def update_rule(self, layer: Layer) -> Hashable | None:
        if layer.site.index in self._prediction_layers:  # single filters have rates of their own
            return None
        return layer.site.controls, self._rate_factor(layer)

    def _rate_factor(self, layer: Layer) -> float:
        """A pretrained backbone has little to learn, and the prediction layers have the most."""
        if layer.site.index in self._prediction_layers:
            return self.head_rate
        return self.backbone_rate if layer.site.index < self._backbone_length else 1

    @cached_property
    def _prediction_layers(self) -> set[int]:
        return prediction_layers(self.spec.layers)

    @cached_property
    def _backbone_length(self) -> int:
        return backbone_length(self.spec.layers)

    @property
    def average(self) -> WeightAverage | None:
        if not self.weight_average:
            return None
        return MovingAverage(span=max(self.spec.options.max_batches * _AVERAGED_SHARE, 1))


class ModernClassifier(ModernRecipe):
    """Cross-entropy, for a plain `[softmax]`."""

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        first = spec.heads[0] if spec.heads else None
        return isinstance(first, Softmax) and first.groups == 1 and not (first.tree or spec.detectors)

    def loss(self, head_inputs: Sequence[jax.Array], targets: Targets, context: StepContext) -> Loss:
        softmax = self.spec.heads[0]
        assert isinstance(softmax, Softmax)
        logits = flatten(head_inputs[0].astype(jnp.float32)) / softmax.temperature
        labels = flatten(softmax.shape_like_input(targets))
        return Loss(optax.losses.softmax_cross_entropy(logits, labels).sum(), parts={})


class ModernDetector(ModernRecipe):
    """Dynamic label assignment and zoomed mosaics, for `[yolo]` heads."""

    unused_net_keys = (*_DARKNETS_NET_KEYS, "mixup", "blur")
    unused_head_keys = (
        *("ignore_thresh", "truth_thresh", "iou_thresh", "iou_thresh_kind", "iou_loss", "max_delta"),
        *("iou_normalizer", "obj_normalizer", "cls_normalizer", "delta_normalizer", "counters_per_class"),
        *("label_smooth_eps", "focal_loss", "objectness_smooth", "show_details", "jitter", "resize", "max"),
    )
    score_names = ("coco_ap", "map50")
    least_scale_x_y = 2  # from here on, four cells can reach the centre of a box
    loss_parts: ClassVar[tuple[str, ...]] = (*LOSS_TERMS, POSITIVES)
    loss_columns: ClassVar[tuple[str, ...]] = LOSS_TERMS

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        return {head.kind for head in spec.detectors} == {"yolo"}

    @classmethod
    def project_settings(cls, is_pretrained: bool, updates: int) -> dict[str, object]:
        settings = super().project_settings(is_pretrained, updates)
        settings |= {"learning_rate": 0.002, "mosaic": 1, "hue": 0.015, "saturation": 1.5, "exposure": 1.3}
        if is_pretrained:
            settings |= {"backbone_rate": 0.4, "head_rate": 3, "mosaic_balance": 5}
        return settings

    def augment_boxes(
        self, images: Iterator[Sample], options: Augmentation, rng: np.random.Generator
    ) -> Sample:
        return augment_with_mosaic(images, options, self.zoom, rng)

    def plan_boxes(self, draws: Sequence[Draw], options: Augmentation) -> Sequence[Plan[Any]]:
        return plan_mosaics(draws, options, self.zoom)

    @property
    def rare_weight(self) -> int:
        return self.mosaic_balance

    def host_only_augmentations(self, options: Augmentation) -> list[str]:
        return []

    def starting_variables(self, variables: Variables) -> Variables:
        return {**variables, "params": with_score_priors(self.spec, variables["params"])}

    def loss(self, head_inputs: Sequence[jax.Array], targets: Targets, context: StepContext) -> Loss:
        heads = [head for head in self.spec.heads if isinstance(head, Yolo)]
        parts = detection_loss(heads, head_inputs, targets, self.spec.shape_head)
        return Loss(sum((parts[term] for term in self.loss_columns), jnp.float32(0)), parts)

    def normalize(self, gradient: Any, loss: Loss) -> tuple[Any, dict[str, jax.Array]]:
        """The loss is the mean over the positives of the whole batch, however it was split."""
        positives_per_image = jnp.maximum(loss.parts[POSITIVES], 1)
        sums = {"loss": loss.total, **{term: loss.parts[term] for term in self.loss_columns}}
        return jax.tree.map(lambda value: value / positives_per_image, (gradient, sums))


class ModernShapeDetector(ModernDetector):
    """The same with a loss for keypoints, oriented boxes or masks."""

    learns_shapes = True
    loss_parts = (*LOSS_TERMS, SHAPE_LOSS, POSITIVES)
    loss_columns = (*LOSS_TERMS, SHAPE_LOSS)

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        return spec.shape_head is not None


@dataclass(frozen=True)
class MovingAverage(WeightAverage):
    """An exponential average of all variables over about `span` iterations, and over fewer early in a run."""

    span: float

    is_result = True

    def init(self, variables: Variables) -> Any:
        return {"params": variables["params"], "batch_stats": variables["batch_stats"]}

    def update(
        self, average: Any, variables: Variables, iteration: jax.Array, place: Place
    ) -> tuple[Any, Variables]:
        least_share = jnp.minimum(1 / self.span / place.stretch, 1)
        share_of_new = jnp.maximum(_AVERAGE_WARM_UP / (iteration + _AVERAGE_WARM_UP), least_share)
        # In this form a frozen layer's average stays exactly what it was.
        average = jax.tree.map(lambda old, new: old + share_of_new * (new - old), average, variables)
        return average, variables

    def variables(self, average: Any, current: Variables) -> Variables:
        return average
