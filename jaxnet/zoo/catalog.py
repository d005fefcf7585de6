"""The models of the zoo. `jaxnet models` reads this, so nothing here may import JAX."""

from dataclasses import dataclass

_YOLOX = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
_DARKNET = "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v4_pre"
_YOLO_FASTEST = (
    "https://raw.githubusercontent.com/dog-qiuqiu/Yolo-Fastest/96a2900d163196c396e73f3fdab04ca4dd9a2f70"
)

# In the order of COCO's category ids.
COCO_NAMES = (
    *("person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat"),
    *("traffic light", "fire hydrant", "stop sign", "parking meter", "bench"),
    *("bird", "cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe"),
    *("backpack", "umbrella", "handbag", "tie", "suitcase"),
    *("frisbee", "skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove"),
    *("skateboard", "surfboard", "tennis racket"),
    *("bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl"),
    *("banana", "apple", "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake"),
    *("chair", "couch", "potted plant", "bed", "dining table", "toilet"),
    *("tv", "laptop", "mouse", "remote", "keyboard", "cell phone"),
    *("microwave", "oven", "toaster", "sink", "refrigerator"),
    *("book", "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush"),
)


@dataclass(frozen=True)
class RemoteFile:
    """A file on its makers' server.

    Attributes:
        mirror_path: Its place below `JAXNET_MODELS`.
        size: In bytes.
    """

    url: str
    mirror_path: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return self.mirror_path.rpartition("/")[2]


@dataclass(frozen=True, kw_only=True)
class ZooModel:
    """A pretrained model.

    Attributes:
        input_size: The width and height at which `gflops` and `score` hold.
        gflops: For one image. A multiplication and an addition count as two operations.
        score: As its makers state it.
        file: A YOLOX `.onnx`, timm's `.safetensors` or Darknet's `.weights`.
        cfg: The shipped cfg that the file's weights are for. An `.onnx` file needs none.
        names: Those of its classes, or None if they go by their numbers.
    """

    name: str
    licence: str
    input_size: int
    gflops: float
    score: str
    file: RemoteFile
    cfg: str | None = None
    names: tuple[str, ...] | None = COCO_NAMES

    @property
    def download_bytes(self) -> int:
        return self.file.size


def _file(folder_url: str, name: str, size: int, sha256: str) -> RemoteFile:
    return RemoteFile(f"{folder_url}/{name}", name, size, sha256)


def _timm_file(repository: str, revision: str, size: int, sha256: str) -> RemoteFile:
    """All of timm's files have one name, so a mirror has a folder for each."""
    url = f"https://huggingface.co/timm/{repository}/resolve/{revision}/model.safetensors"
    return RemoteFile(url, f"{repository}/model.safetensors", size, sha256)


_MODELS = (
    ZooModel(
        name="yolox-nano",
        licence="Apache-2.0",
        input_size=416,
        gflops=1.08,
        score="COCO AP 25.8",
        file=_file(
            _YOLOX,
            "yolox_nano.onnx",
            size=3_659_407,
            sha256="c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
        ),
    ),
    ZooModel(
        name="yolox-tiny",
        licence="Apache-2.0",
        input_size=416,
        gflops=6.45,
        score="COCO AP 32.8",
        file=_file(
            _YOLOX,
            "yolox_tiny.onnx",
            size=20_219_662,
            sha256="427cc366d34e27ff7a03e2899b5e3671425c262ea2291f88bb942bc1cc70b0f7",
        ),
    ),
    ZooModel(
        name="yolox-s",
        licence="Apache-2.0",
        input_size=640,
        gflops=26.8,
        score="COCO AP 40.5",
        file=_file(
            _YOLOX,
            "yolox_s.onnx",
            size=35_858_002,
            sha256="c5c2d13e59ae883e6af3b45daea64af4833a4951c92d116ec270d9ddbe998063",
        ),
    ),
    ZooModel(
        name="yolov4-tiny",
        licence="public domain",
        input_size=416,
        gflops=6.9,
        score="COCO AP50 40.2",
        file=_file(
            _DARKNET,
            "yolov4-tiny.weights",
            size=24_251_276,
            sha256="cf9fbfd0f6d4869b35762f56100f50ed05268084078805f0e7989efe5bb8ca87",
        ),
        cfg="yolov4-tiny.cfg",
    ),
    ZooModel(
        name="yolo-fastest",
        licence="public domain",
        input_size=320,
        gflops=0.25,
        score="COCO AP50 24.4",
        file=_file(
            f"{_YOLO_FASTEST}/ModelZoo/yolo-fastest-1.1_coco",
            "yolo-fastest-1.1.weights",
            size=1_384_268,
            sha256="1c445c42bbd6df63edea2cc69f99667b5650d663ca11e34b116240740cd42890",
        ),
        cfg="yolo-fastest-1.1.cfg",
    ),
    ZooModel(
        name="resnet18",
        licence="Apache-2.0",
        input_size=224,
        gflops=3.6,
        score="ImageNet top-1 71.5",
        file=_timm_file(
            "resnet18.a1_in1k",
            revision="491b427b45c94c7fb0e78b5474cc919aff584bbf",
            size=46_807_446,
            sha256="80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        ),
        cfg="resnet18.cfg",
        names=None,
    ),
    ZooModel(
        name="mobilenetv2",
        licence="Apache-2.0",
        input_size=224,
        gflops=0.6,
        score="ImageNet top-1 73.0",
        file=_timm_file(
            "mobilenetv2_100.ra_in1k",
            revision="5afa12513b048c79b9147a5d210e9bdc50035481",
            size=14_184_144,
            sha256="55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
        ),
        cfg="mobilenetv2.cfg",
        names=None,
    ),
)

ZOO = {model.name: model for model in _MODELS}


def list_models() -> list[ZooModel]:
    """The pretrained models that `load` takes by name. Listing them opens no connection."""
    return list(ZOO.values())
