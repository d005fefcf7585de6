"""The layers that `jaxnet import` gives for YOLOX-Nano, to measure it without its ONNX file."""

from experiments.cfg_builder import Net
from jaxnet.recipes.modern import ModernDetector

_HEAD_FILTERS = 64
_CLASSES = 80


def yolox_nano_cfg() -> str:
    recipe = {
        "recipe": "modern",
        "max_batches": 1000,
        **ModernDetector.project_settings(is_pretrained=True, updates=1000),
    }
    options = {"letter_box": 1, "batch": 16, "subdivisions": 1, **recipe}
    del options["decay"]  # `Net` writes its own
    net = Net("YOLOX-Nano (Ge, Liu, Wang, Li and Sun, 2021).", 416, options, activation="swish")
    net.add("convolutional", filters=16, size=6, stride=2, padding=2, batch_normalize=1, activation="swish")
    stages = []
    for filters, depth in ((32, 1), (64, 3), (128, 3)):
        _separable(net, filters // 2, filters, stride=2)
        stages.append(_cross_stage(net, filters, depth, residual=True))
    _separable(net, 128, 256, stride=2)
    net.conv(128, 1)
    net.pyramid_pool()
    net.conv(256, 1)
    _cross_stage(net, 256)

    laterals = []
    for filters in (128, 64):
        laterals.append(net.conv(filters, 1))
        net.route(net.add("upsample", stride=2), stages.pop())
        _cross_stage(net, filters)

    features = net.last
    _head(net, level=0)
    for level, channels in ((1, 64), (2, 128)):
        net.route(features)
        net.route(_separable(net, channels, channels, stride=2), laterals.pop())
        features = _cross_stage(net, 2 * channels)
        _head(net, level)
    return net.text().replace("\n# Made by experiments/write_cfgs.py.", "")


def _separable(net: Net, channels: int, filters: int, stride: int = 1) -> int:
    net.conv(channels, 3, stride, groups=channels)
    return net.conv(filters, 1)


def _cross_stage(net: Net, filters: int, depth: int = 1, residual: bool = False) -> int:
    """Adds a CSP block: half of the channels go through bottlenecks, and the others go round them."""
    source = net.last
    half = filters // 2
    net.conv(half, 1)
    for _ in range(depth):
        bottleneck_input = net.last
        net.conv(half, 1)
        _separable(net, half, half)
        if residual:
            net.add("shortcut", **{"from": bottleneck_input}, activation="linear")
    main_branch = net.last
    net.route(source)
    net.route(main_branch, net.conv(half, 1))
    return net.conv(filters, 1)


def _head(net: Net, level: int) -> None:
    def tower() -> int:
        _separable(net, _HEAD_FILTERS, _HEAD_FILTERS)
        return _separable(net, _HEAD_FILTERS, _HEAD_FILTERS)

    def predict(filters: int) -> int:
        return net.add("convolutional", filters=filters, size=1, activation="linear")

    stem = net.conv(_HEAD_FILTERS, 1)
    box_features = tower()
    box = predict(4)
    net.route(box_features)
    objectness = predict(1)
    net.route(stem)
    tower()
    net.route(box, objectness, predict(_CLASSES))
    net.add("yolo", mask=level, anchors="8,8, 16,16, 32,32", num=3, classes=_CLASSES, scale_x_y=128)
