"""What a recipe provides, how one is found by its name, and the parts of an update that all share.

A recipe decides how a net is trained, and never how it is run.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxnet.data.augment.detection import Sample, augment_boxes, plan_windows
from jaxnet.data.augment.options import Augmentation
from jaxnet.data.augment.plan import Draw, Plan
from jaxnet.errors import JaxnetError
from jaxnet.extras import subclasses_in
from jaxnet.formats.cfg import Section
from jaxnet.layers.base import DARKNET_BATCH_NORM_MOMENTUM, Layer, StepContext
from jaxnet.layers.heads.base import Targets
from jaxnet.network.options.net import RECIPES_PACKAGE, recipe_names
from jaxnet.network.options.schedule import Place
from jaxnet.network.spec import NetSpec
from jaxnet.network.weights import Variables


class Loss(NamedTuple):
    """Sums over the images that one device has of one micro-batch.

    Attributes:
        total: What the step takes the gradient of.
        parts: Any other sums that `Recipe.normalize` needs, by name.
    """

    total: jax.Array
    parts: dict[str, jax.Array]


class WeightAverage(ABC):
    """A moving average of the weights. Its arrays are part of the checkpoint.

    Class attributes:
        is_result: Whether it is the model that is scored and saved. If not, it has a file of its own.
    """

    is_result: ClassVar[bool]

    @abstractmethod
    def init(self, variables: Variables) -> Any:
        """The average before the first update."""

    @abstractmethod
    def update(
        self, average: Any, variables: Variables, iteration: jax.Array, place: Place
    ) -> tuple[Any, Variables]:
        """The average after an update that gave these variables, and the variables to go on with."""

    @abstractmethod
    def variables(self, average: Any, current: Variables) -> Variables:
        """The average as a model's variables, with the current ones for whatever it leaves out."""

    def has_begun(self, place: Place) -> bool:
        return True


@dataclass(frozen=True)
class Recipe(ABC):
    """A loss over all heads, an optimizer with its schedule, the augmentation, and the scores to track.

    Equal recipes share one compiled step, so a recipe is a frozen dataclass. Its fields after `spec` are its
    own keys of `[net]`. Of the recipes in a module, a net gets the last that `takes` it.

    Class attributes:
        needs: The nets that the module's recipes take, in words.
        unused_net_keys, unused_head_keys: Darknet's keys that have no effect. They draw a warning, and
            `jaxnet new` deletes them.
        score_names: The scores to track, if they are not the task's own. The first picks the best weights.
        loss_parts: The keys of `Loss.parts`.
        loss_columns: The columns that `normalize` gives besides `loss`.
        learns_shapes: Whether its loss covers keypoints, oriented boxes and masks.
        batch_norm_momentum: The share of a running statistic that is kept after each micro-batch.
        follows_darknets_manual: Whether `jaxnet new` takes the input size, batch and length from the base
            cfg and Darknet's rules. If not, it chooses them to suit the data.
        least_scale_x_y: `jaxnet new` raises that of a `[yolo]` head to this, where its weights allow.
    """

    needs: ClassVar[str] = "other nets"
    unused_net_keys: ClassVar[tuple[str, ...]] = ()
    unused_head_keys: ClassVar[tuple[str, ...]] = ()
    score_names: ClassVar[tuple[str, ...]] = ()
    loss_parts: ClassVar[tuple[str, ...]] = ()
    loss_columns: ClassVar[tuple[str, ...]] = ()
    learns_shapes: ClassVar[bool] = False
    batch_norm_momentum: ClassVar[float] = DARKNET_BATCH_NORM_MOMENTUM
    follows_darknets_manual: ClassVar[bool] = False
    least_scale_x_y: ClassVar[float] = 0

    spec: NetSpec

    @classmethod
    def takes(cls, spec: NetSpec) -> bool:
        return True

    @classmethod
    def read_keys(cls, net: Section) -> dict[str, Any]:
        """The value of each field but `spec`, such as `{"zoom": net.number("zoom", 1.5, low=1)}`."""
        return {}

    @classmethod
    def check(cls, spec: NetSpec) -> None:
        """Is called when a cfg is read, to note in its sections what a training must warn of or refuse."""
        cls.read_keys(spec.net_section)
        _note_unused(spec, spec.net_section, cls.unused_net_keys)
        for head in spec.heads:
            _note_unused(spec, spec.section_of(head), cls.unused_head_keys)

    @classmethod
    def project_settings(cls, is_pretrained: bool, updates: int) -> dict[str, object]:
        """The values of `[net]` with which a new project trains for so many updates."""
        return {}

    def augmentation_at(self, options: Augmentation, iteration: int) -> Augmentation:
        """The options for one update's images, given the cfg's. `iteration` is as for `learning_rate`."""
        return options

    def augment_boxes(
        self, images: Iterator[Sample], options: Augmentation, rng: np.random.Generator
    ) -> Sample:
        """A detector's sample, from its own image and then random others. By default it is Darknet's."""
        return augment_boxes(images, options, rng)

    def plan_boxes(self, draws: Sequence[Draw], options: Augmentation) -> Sequence[Plan[Any]]:
        """The samples of `augment_boxes` without their pixels, which a device then renders."""
        return plan_windows(draws, options)

    def host_only_augmentations(self, options: Augmentation) -> list[str]:
        """What `augment_boxes` does with these options, and a device cannot."""
        in_use = {
            "mixup": options.mixup and not options.mosaic,
            "blur": options.blur,
            "gaussian_noise": options.gaussian_noise,
        }
        return [key for key, is_used in in_use.items() if is_used]

    @property
    def rare_weight(self) -> int:
        """The most by which an image of a rare class is likelier than others to be mixed into a sample."""
        return 1

    def images_in_sample(self, options: Augmentation) -> int:
        """The most images whose boxes `augment_boxes` puts into one sample."""
        if options.mosaic:
            return 4
        return 2 if options.mixup else 1

    def starting_variables(self, variables: Variables) -> Variables:
        """The variables with which a new run begins, given the model's."""
        return variables

    @abstractmethod
    def loss(self, head_inputs: Sequence[jax.Array], targets: Targets, context: StepContext) -> Loss:
        """The loss of some images, summed over them.

        Args:
            head_inputs: What enters each of `spec.heads`, as `[images, height, width, channels]`. The
                outputs of any `spec.shape_outputs` follow.
            targets: The ground truth. A detector's are `BoxTargets`, which a head's `ground_truth` unpacks.
        """

    @abstractmethod
    def normalize(self, gradient: Any, loss: Loss) -> tuple[Any, dict[str, jax.Array]]:
        """The gradient to give to the optimizer, and the columns of `history.csv`, `loss` among them.

        Both arguments are means over all images of the batch, on all devices.
        """

    @abstractmethod
    def optimizer(self, batch_rows: int) -> optax.GradientTransformationExtraArgs:
        """The transformation from a gradient over so many rows to the change of the weights.

        Its `update` also gets `learning_rate` and `iteration` as keywords. Its state starts as zeros.
        """

    def update_rule(self, layer: Layer) -> Hashable | None:
        """A key that is equal for layers that the optimizer and the average treat alike, value by value.

        Their small tensors then reach both as one flat array. With None, they stay as they are.
        """
        return None

    @abstractmethod
    def learning_rate(self, iteration: int, seed: int) -> float:
        """The schedule, from iteration 1 to `max_batches`. It runs on the host.

        A run that is fitted into a time repeats or skips iterations.
        """

    @property
    def average(self) -> WeightAverage | None:
        return None


def recipe_class(spec: NetSpec, name: str) -> type[Recipe]:
    """The recipe of this name for the net. Raises if it cannot train the net."""
    recipes = subclasses_in(f"{RECIPES_PACKAGE}.{name}", Recipe)
    for recipe in reversed(recipes):
        if recipe.takes(spec):
            return recipe
    cause = f"this net cannot be trained with recipe={name}, which is for {recipes[-1].needs}"
    raise JaxnetError(f"{cause}; choose another recipe, such as darknet", spec.file)


def choose_recipe(spec: NetSpec) -> Recipe:
    """The recipe that the cfg names, with the values of its keys."""
    recipe = recipe_class(spec, spec.options.recipe)
    if spec.options.shapes and not recipe.learns_shapes:
        cause = f"recipe={spec.options.recipe} has no loss for {spec.options.shapes}"
        raise JaxnetError(f"{cause}; set recipe=modern in [net]", spec.file)
    return recipe(spec, **recipe.read_keys(spec.net_section))


def check_recipe(spec: NetSpec) -> None:
    """Has the cfg's recipe read its keys. A net that it cannot train still runs."""
    try:
        recipe = recipe_class(spec, spec.options.recipe)
    except JaxnetError:  # `training_faults` reports it
        spec.net_section.accept(*keys_of_all_recipes())
    else:
        recipe.check(spec)


def own_keys(recipe: type[Recipe]) -> set[str]:
    return {field.name for field in fields(recipe)} - {"spec"}


def keys_of_all_recipes() -> set[str]:
    modules = (f"{RECIPES_PACKAGE}.{name}" for name in recipe_names())
    return {key for module in modules for recipe in subclasses_in(module, Recipe) for key in own_keys(recipe)}


def _note_unused(spec: NetSpec, section: Section, keys: Sequence[str]) -> None:
    """One warning for the section, which names all such keys that it has."""
    if unused := [key for key in section.options if key in keys]:
        first, *others = unused
        message = f"has no effect with recipe={spec.options.recipe}"
        if others:
            message += f", nor has {', '.join(others)}"
        section.training_notices.append(section.problem(message, first))


def map_layers(spec: NetSpec, function: Callable[[Layer, jax.Array], Any], params: Any) -> Any:
    """Like `jax.tree.map` over `{layer name: {tensor name: array}}`, with each array's layer beside it."""
    return jax.tree.map_with_path(lambda path, array: function(spec.named[path[0].key], array), params)


def kernel_mask(spec: NetSpec, params: Any) -> Any:
    """True for each kernel, and False for biases and the scales of batch norm."""

    def is_kernel(path: Any, _: jax.Array) -> bool:
        layer_name, tensor_name = (entry.key for entry in path)
        tensors = spec.named[layer_name].tensors()
        return any(tensor.name == tensor_name and tensor.role == "kernel" for tensor in tensors)

    return jax.tree.map_with_path(is_kernel, params)


def hold_back_blocked(spec: NetSpec, gradient: Any, iteration: jax.Array) -> Any:
    """Zeroes the gradient of the layers that a `stopbackward=N` holds up to iteration N."""

    def hold_back(layer: Layer, part: jax.Array) -> jax.Array:
        until = layer.site.controls.blocked_until
        return jnp.where(iteration > until, part, 0) if until else part

    return map_layers(spec, hold_back, gradient)


def apply_learning_rate(spec: NetSpec, direction: Any, learning_rate: jax.Array) -> Any:
    """The change of the weights: against `direction`, at each layer's own rate, and none if it is frozen."""

    def change(layer: Layer, part: jax.Array) -> jax.Array:
        controls = layer.site.controls
        if controls.frozen:
            return jnp.zeros_like(part)
        return -(learning_rate * controls.learning_rate * part)

    return map_layers(spec, change, direction)
