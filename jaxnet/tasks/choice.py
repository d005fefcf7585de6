"""Which task a net has, and whether it can be trained at all."""

from jaxnet.errors import JaxnetError
from jaxnet.layers.heads.detector import Detector
from jaxnet.network.spec import NetSpec
from jaxnet.tasks.classification import ClassifierTask, is_classifier
from jaxnet.tasks.detector_training import DetectorTask
from jaxnet.tasks.images import ImageTask


def image_task(spec: NetSpec) -> type[ImageTask]:
    if not (spec.detectors or is_classifier(spec)):
        cause = (
            "the net is neither a detector nor a classifier with one plain [softmax], so no loader fits it"
        )
        raise JaxnetError(f"{cause}; pass your own batches to jaxnet.fit", spec.file)
    return DetectorTask if spec.detectors else ClassifierTask


def training_faults(spec: NetSpec) -> list[JaxnetError]:
    faults = [problem.error() for section in spec.sections for problem in section.training_problems]
    truths = {
        isinstance(head, Detector) or head.pairs_images or head.site.in_shape.size for head in spec.heads
    }
    causes = {
        "no layer defines a loss; end the net with a head such as [yolo]": not spec.heads,
        "its heads need different kinds or sizes of truth, but a batch has only one": len(truths) > 1,
        "no layer has weights, so there is nothing to train": not any(
            layer.tensors() for layer in spec.layers
        ),
    }
    return faults + [JaxnetError(cause, spec.file) for cause, found in causes.items() if found]
