"""What the manual of a release shows keeps working. The lists below are written by hand from that manual.

At a release, add what its manual newly shows. What the calls compute is tested elsewhere.
"""

import functools
import inspect
import shlex
import typing

import pytest

import jaxnet
import jaxnet.darknet
import jaxnet.imaging
from jaxnet.cli.darknet import arguments as darknet_arguments
from jaxnet.cli.darknet.main import FAMILIES
from jaxnet.cli.main import make_parser

FOLDER_OPTIONS = "names skip_bad link prefer boxes_on unlabelled unassigned classifier"
# The arguments in their order, and after `*` those that are shown by name alone.
CALLS = {
    "read_cfg": "path dialect",
    "load": "cfg weights names precision dialect partial * overrides",
    "new_project": f"folder out * model size epochs {FOLDER_OPTIONS}",
    "add_to_project": f"project folder * {FOLDER_OPTIONS}",
    "check": "cfg data weights out",
    "fit": "model data steps out seed devices * patience on_update augment_on clear accept_changes",
    "evaluate": "model data * report plots",
    "detect": "model image threshold * tile classes agnostic_nms",
    "detect_all": "model images threshold",
    "detect_frames": "model source threshold * track line out",
    "detect_video": "model source threshold * track out",
    "save_labels": "model images out * format",
    "load_cascade": "xml scale_factor min_neighbors",
    "predict": "model source",
    "generate": "model prompt * length",
    "export_onnx": "model path * with_nms half int8 data",
    "draw_boxes": "image detections * font",
    "pack": "data out",
    "read_image": "image * pixel_range",
    "layer": "kind * input_size",
    "tune_process": "",
    "Model.layer_outputs": "self images",
    "Model.save": "self path * layers",
    "Model.summary": "self",
    "imaging.pyramid": "image",
    "imaging.resample": "* width height",
}
ATTRIBUTES = {
    "Model": "iteration seen names threshold spec network variables precision inference_precision",
    "NetSpec": "layers weights_bytes",
    "Detections": "xyxy scores class_ids names track_ids image_size",
    "Frame": "pixels detections counts",
    "Report": "ok errors warnings counts",
    "Update": "iteration loss scores waited",
    "JaxnetError": "faults",
    "JaxnetWarning": "",
    "ExportedModel": "names threshold",
    "Cascade": "",
    "imaging": "integral squared_integral tilted_integral draw_rectangles",
    "darknet": "load_network load_net_custom load_meta network_width network_height make_image load_image"
    " copy_image_from_bytes detect_image free_image free_network_ptr draw_boxes print_detections bbox2points"
    " class_colors predict_image",
}

NET = "--cfg c --weights w --set a=b --dialect pjreddie"
RUNNING = "--devices 1 --precision float16 --profile d"
FOLDER = "--names f --skip-bad --link --prefer w --boxes-on stored --unlabelled skip --unassigned train"
COMMANDS = [
    "models",
    "import f.onnx --out s",
    f"new f --out p --model m --size 1 --epochs 1 --recipe darknet --anchors --valid 0.1 --seed 1 {FOLDER}",
    "new f --out p --classifier --base c --weights w --set a=b --dialect pjreddie",
    f"add p f --seed 1 --dialect pjreddie {FOLDER}",
    "train p --steps 1 --seed 1 --clear --patience 1 --freeze backbone --accept-changes --save-every 1",
    "train --model m --data d --out o --shuffle infile --subset 0.5 --balance --augment-on device",
    f"train {NET} {RUNNING} --cache-mb 1 --cache-dir d --threads 1 --hosts 2 --host-id 0 --coordinator h:1",
    "check p --data d --weights w --out o --freeze 1 --clear --all",
    f"check {NET}",
    f"detect {NET} {RUNNING} --data d --thresh 0.1 --nms 0.1 --json j --out o --font f --tile --outlines a b",
    "detect --model m --names n --track --line 0,0,1,1 --classes a,b --agnostic-nms --save-labels coco a",
    "detect --cascade x --scale-factor 1.1 --min-neighbors 1 --min-size 1x1 --max-size 2x2 --largest-only a",
    f"predict {NET} --data d --top 1 --json j --out o --precision tf32 a b",
    "generate --model m --prompt p --length 1 --temperature 1 --seed 1",
    f"export {NET} --onnx f --data d --thresh 0.1 --nms 0.1 --with-nms --int8",
    "export --model m --onnx f --names n --half",
    f"evaluate {NET} {RUNNING} --data d --json j --report r --plots p --crops 10 --tile --font f",
    "preview --model m --data d --out o --batches 1 --seed 1 --shuffle none --font f",
    "pack --data d --out o --shard-images 1",
    "index a b",
    "summary --model m",
]
TEST_FLAGS = "-thresh 0.1 -ext_output -letter_box -out o -save_labels -replace_labels -dont_show"
DARKNET_COMMANDS = [
    "detector train d c w -map -mAP_epochs 1 -clear -show_imgs -chart p -gpus 0,1 --steps 1 --seed 1",
    f"detector test d c w i {TEST_FLAGS}",
    "detector demo d c w v -c 0 -out_filename o -json_file_output j -prefix p",
    "detector demo d c w -time_limit_sec 1 -dontdraw_bbox",
    "detector map d c w -thresh 0.1 -iou_thresh 0.1 -points 11",
    "detector valid d c w -out o",
    "detector calc_anchors d -num_of_clusters 1 -width 1 -height 1",
    "partial c w o 1",
    *(f"classifier {name} d c w" for name in ("train", "valid", "valid10", "predict")),
    *(f"rnn {name} c w" for name in ("train", "valid", "generate")),
    *(f"go {name} c w" for name in ("train", "valid", "engine")),
    *(
        f"{family} {name} {'d ' if family == 'segmenter' else ''}c w"
        for family in ("tag", "captcha", "super", "writing", "segmenter")
        for name in ("train", "test")
    ),
]


def find(name):
    return functools.reduce(getattr, name.split("."), jaxnet)


@pytest.mark.parametrize("name", CALLS)
def test_each_call_takes_its_arguments(name):
    in_order, _, by_name = (part.split() for part in CALLS[name].partition("*"))
    parameters = inspect.signature(find(name)).parameters
    assert list(parameters)[: len(in_order)] == in_order
    keywords = set(parameters)
    for parameter in parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            for options in typing.get_args(parameter.annotation):
                keywords |= set(options.__annotations__)
    assert set(by_name) <= keywords


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_each_class_and_module_has_its_attributes(name):
    owner = find(name)
    fields = {field for base in getattr(owner, "__mro__", ()) for field in inspect.get_annotations(base)}
    assert set(ATTRIBUTES[name].split()) <= {*dir(owner), *fields}


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_takes_its_flags(command):
    words = shlex.split(command)
    assert make_parser().parse_args(words).command == words[0]


@pytest.mark.parametrize("command", DARKNET_COMMANDS)
def test_each_of_darknets_commands_takes_its_flags(command):
    family, name, *_ = words = command.split()
    parsed, _ = darknet_arguments.parse(words, family, FAMILIES[family])
    assert parsed is FAMILIES[family].get(name, FAMILIES["partial"][""])
