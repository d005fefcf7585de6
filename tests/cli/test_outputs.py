"""An output replaces only an empty file or an earlier one of its kind, and never what the command reads."""

import json
import os
import re
import shutil
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import DEFAULT, Mock

import av
import numpy as np
import pytest
from PIL import Image

import jaxnet
from jaxnet.cli.darknet.arguments import COMMON_FLAGS
from jaxnet.cli.darknet.main import FAMILIES
from jaxnet.cli.main import main, make_parser
from jaxnet.data import demo
from jaxnet.formats.files import write_lines
from jaxnet.image.drawing import save_picture
from jaxnet.metrics import plots
from jaxnet.training import chart
from tests.support import REFERENCE

NET = "--cfg net.cfg --weights net.weights"
FILES = "obj.data net.cfg net.weights"
CLASSIFIER = "--cfg classifier/net.cfg --weights classifier/net.weights"
ONE_UPDATE = "--steps 1 -gpus 0"

# Each flag or word that names an output file, in a command that has {} in the file's place.
NAMING_A_FILE = {
    "detect --json": f"detect {NET} obj/a.png --json {{}}",
    "predict --json": f"predict {CLASSIFIER} obj/a.png --json {{}}",
    "evaluate --json": f"evaluate {NET} --data obj.data --json {{}}",
    "compare --json": "compare compared/start.weights compared/start.weights --data obj.data --json {}",
    "export --onnx": f"export {NET} --onnx {{}}",
    "detector test -out": f"detector test {FILES} obj/a.png -out {{}}",
    "detect -out": "detect net.cfg net.weights obj/a.png -out {}",
    "detector demo -json_file_output": f"detector demo {FILES} clip.mp4 -json_file_output {{}}",
    "detector demo -out_filename": f"detector demo {FILES} clip.mp4 -out_filename {{}}",
    "partial OUTPUT": "partial net.cfg net.weights {} 3",
}
# Each that names a folder or a prefix, or writes files whose names are fixed.
WRITING_FILES = {
    "detect --out": f"detect {NET} obj/a.png clip.mp4 --out new",
    "detect --line": f"detect {NET} clip.mp4 --line 0,0,1,1",
    "detect --save-labels": f"detect {NET} obj/a.png clip.mp4 --save-labels voc",
    "predict --out": "predict --cfg image/net.cfg --weights image/net.weights obj/a.png --out new",
    "evaluate --plots": f"evaluate {NET} --data obj.data --plots new",
    "evaluate --report": f"evaluate {NET} --data obj.data --report new",
    "preview --out": "preview --cfg net.cfg --data obj.data --out new",
    "pack --out": "pack --data obj.data --out new",
    "index SHARD": "index shard.tar",
    "train --out": f"train {NET} --data obj.data --steps 1 --devices 1 --out new",
    "detector train -show_imgs": f"detector train {FILES} {ONE_UPDATE} -show_imgs",
    "detector test -save_labels": f"detector test {FILES} unlabelled.png -save_labels",
    "detector test -replace_labels": f"detector test {FILES} unlabelled.png -save_labels -replace_labels",
    "detector demo -prefix": f"detector demo {FILES} clip.mp4 -prefix new",
    "detector valid -out": f"detector valid {FILES} -out new",
    "detector valid, for COCO": "detector valid coco.data net.cfg net.weights",
    "detector calc_anchors": "detector calc_anchors obj.data -num_of_clusters 2 -width 64 -height 64",
}
SHARING_ANOTHERS_CODE = {
    "classifier train -show_imgs",
    "check --out",  # which is only tested for being writable
}
# Each that makes a project or a model, and so replaces not even its own.
REFUSING_ANY_FILE = {
    "new --out": "new obj --names obj.names --base net.cfg --out .",
    "import --out": "import yolox.onnx --out net",
}
NAMING_NO_OUTPUT = """
    --accept-changes --all --anchors --balance --base --batches --cache-mb --cascade --cfg --clear
    --coordinator --crops --data --devices --dialect --epochs --freeze --help --host-id --hosts
    --largest-only --length --max-size --min-neighbors --min-size --model --names --nms --outlines
    --patience --precision --prompt --recipe --save-every --scale-factor --seed --set --shard-images
    --shuffle --size --split --steps --subset --temperature --threads --thresh --tile --top --valid
    --no-tile --time --version
    --weights -c -chart -clear -dont_show -dontdraw_bbox -ext_output -file -gpus -h -height -i -iou_thresh
    -len -letter_box -mAP_epochs -map -nogpu -num_of_clusters -points -seed -srand -t -temp -thresh
    -time_limit_sec -topk -width CFG DATA FILE.onnx FOLDER IMAGE LAYERS MOVES SOURCE VIDEO WEIGHTS PROJECT
    --batch --half --int8 --raw-heads --with-nms --trained-on
    --augment-on --boxes-on --classifier --font --link --prefer --skip-bad --unassigned --unlabelled
    --max-detections --resplit --task --reviewed M
    --drop --merge --rename FIXES.json
    --agnostic-nms --classes --reconnect --stride --track --zone
"""
NAMING_FILES_BY_HASH_OR_TIME = "--cache-dir --profile"
ONLY_ADDING_TO_A_LOG = "--log"


@pytest.fixture
def run(project, capsys, monkeypatch):
    """Runs a command among the files that those above need. Returns its exit code and its errors."""
    shutil.copytree(REFERENCE / "train_softmax", "classifier")
    Path("compared").mkdir()
    for file in ("net.cfg", "obj.data", "obj.names"):
        shutil.copy(file, "compared")
    shutil.copy("net.weights", "compared/start.weights")
    Path("image").mkdir()
    Path("image/net.cfg").write_text(
        "[net]\nwidth=8\nheight=8\nchannels=3\n[convolutional]\nfilters=3\nsize=1\nactivation=logistic\n[cost]"
    )
    jaxnet.load("image/net.cfg").save("image/net.weights")
    shutil.copy("obj/a.png", "unlabelled.png")
    shutil.copy(jaxnet.pack("obj.data", "packed").with_name("obj-packed-train-00000.tar"), "shard.tar")
    Path("coco.data").write_text("valid = train.txt\neval = coco")
    Path("instances.json").write_text(json.dumps({"images": [], "annotations": [], "categories": []}))
    Path("tasks.json").write_text(json.dumps([{"filename": "a.png", "image_id": 1, "boxes": []}]))
    with av.open("clip.mp4", "w") as video:
        stream = video.add_stream("mpeg4", width=64, height=48)
        video.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))))
        video.mux(stream.encode())

    def draw_blank(*arguments):  # a chart takes longer than all the rest
        save_picture(Image.new("L", (8, 7)), arguments[-1])

    monkeypatch.setattr(chart, "draw_chart", draw_blank)
    monkeypatch.setattr(plots, "_draw_curves", draw_blank)
    monkeypatch.setattr(plots, "_draw_confusion", draw_blank)
    monkeypatch.setattr("jaxnet.export.graph.check_export", lambda *arguments: None)

    def run(words):
        return main(words.split()), capsys.readouterr().err

    return run


def files():
    """The content of each file below the current folder."""
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != ".lock"}


def words_of_commands(capsys):
    """Yields each command with its flags and positional words."""
    for name in re.search(r"\{(.*?)\}", make_parser().format_usage())[1].split(","):
        with pytest.raises(SystemExit):
            main([name, "--help"])
        yield name, re.findall(r"^  ([^\s,]+)", capsys.readouterr().out, re.MULTILINE)
    for family, commands in FAMILIES.items():
        for name, command in commands.items():
            positional = re.findall(r"[A-Z]+", command.synopsis(family, name))
            yield f"{family} {name}".strip(), [*positional, *command.flags, *COMMON_FLAGS]


def test_every_flag_is_accounted_for(capsys):
    """A new flag fails here until it is entered in one of the tables above."""
    tried = {*NAMING_A_FILE, *WRITING_FILES, *SHARING_ANOTHERS_CODE, *REFUSING_ANY_FILE}
    harmless = {*NAMING_NO_OUTPUT.split(), *NAMING_FILES_BY_HASH_OR_TIME.split(), ONLY_ADDING_TO_A_LOG}
    unknown = []
    for command, words in words_of_commands(capsys):
        unknown += [
            f"{command} {word}" for word in words if word not in harmless and f"{command} {word}" not in tried
        ]
    assert unknown == []


@pytest.mark.parametrize("command", NAMING_A_FILE.values(), ids=NAMING_A_FILE)
def test_a_named_output_replaces_only_an_empty_file_or_its_own_kind(run, command):
    shutil.copy("net.weights", "net.backup")
    shutil.copy("clip.mp4", "holiday.mp4")
    os.link("train.txt", "hard-link.mp4")
    os.symlink("net.weights", "link.mp4")
    os.symlink("nowhere", "dead-link.mp4")
    os.mkfifo("pipe.mp4")
    others = "net.cfg net.backup instances.json tasks.json obj obj/a.txt obj/c.jpg clip.mp4 holiday.mp4"
    before = files()
    for name in [*others.split(), "hard-link.mp4", "link.mp4", "dead-link.mp4", "pipe.mp4"]:
        exit_code, errors = run(command.format(name))
        assert exit_code == 1, name
        assert errors.startswith(f"error: {name}: ")
    assert {path: content for path, content in files().items() if path in before} == before

    output = Path("output.mp4")  # a video needs its suffix, and no other output heeds one
    output.touch()
    assert run(command.format(output))[0] == 0
    earlier = output.stat()
    os.link(output, "earlier.mp4")  # or a new file might get its number
    assert earlier.st_size > 0
    assert run(command.format(output))[0] == 0
    assert not os.path.samestat(output.stat(), earlier)


@pytest.mark.parametrize("command", WRITING_FILES.values(), ids=WRITING_FILES)
def test_the_users_files_survive_under_every_name_that_a_command_writes(run, command):
    before = files()
    assert run(command)[0] == 0
    after = files()
    assert {path: after[path] for path in before} == before
    written = sorted(set(after) - set(before))
    assert written
    if not command.startswith("pack"):
        assert run(command)[0] == 0  # over its own outputs

    # A checkpoint that cannot be read stops a run before it writes anything else.
    notes = {path: f"my notes in {path}\n".encode() for path in written if path.suffix != ".npz"}
    while True:  # each refusal hides those after it, so the refused file is taken away for the next round
        for path in set(files()) - set(before):
            path.unlink()
        for path, text in notes.items():
            path.write_bytes(text)
        exit_code, errors = run(command)
        assert set(notes.values()) <= set(files().values())
        if exit_code == 0:
            break
        (refused,) = [path for path in notes if f"error: {path}: " in errors]
        del notes[refused]


@pytest.mark.parametrize(
    "command",
    [
        f"evaluate {NET} --data obj.data --json obj/d.txt",  # the empty label file of a background image
        f"evaluate {NET} --data obj.data --json label-link",
        f"detect {NET} obj --json obj/empty.png",
        f"detector test {FILES} obj -out obj/empty.png",
        f"detector test {FILES} predictions.jpg",
        f"detector test {FILES} .",
    ],
)
def test_an_input_is_kept_even_if_it_is_empty_or_of_the_outputs_kind(run, command):
    os.symlink("obj/d.txt", "label-link")
    Path("obj/empty.png").touch()
    shutil.copy("obj/c.jpg", "predictions.jpg")
    before = files()
    exit_code, errors = run(command)
    assert exit_code == 1
    assert re.search("also an input|label an image as background", errors)
    assert files() == before


@pytest.mark.parametrize("command", REFUSING_ANY_FILE.values(), ids=REFUSING_ANY_FILE)
def test_a_project_or_a_model_replaces_nothing(run, command):
    before = files()
    exit_code, errors = run(command)
    assert exit_code == 1
    assert re.search("exists already|not empty|holds files", errors), errors
    assert files() == before


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".avi", ".mkv", ".webm"])
def test_an_earlier_video_is_known_in_every_container(run, suffix):
    for _ in range(2):
        assert run(f"detector demo {FILES} clip.mp4 -out_filename boxes{suffix}")[0] == 0


def test_predict_keeps_the_answers_beside_an_unreadable_image(run):
    Path("obj/b.png").write_text("no image")
    exit_code, errors = run(f"predict {CLASSIFIER} obj --json answers.json")
    assert (exit_code, errors.split(": ")[1]) == (1, "obj/b.png")
    answers = json.loads(Path("answers.json").read_text())
    assert [answer["filename"] for answer in answers] == ["obj/a.png", "obj/c.jpg", "obj/d.png"]


def test_the_python_calls_follow_the_same_rule(run):
    model = jaxnet.load("net.cfg", "net.weights")
    jaxnet.fit(model, "obj.data", 1, devices=1).save("trained.weights")
    list(jaxnet.detect_video(model, "clip.mp4", out="boxes.mp4"))
    before = files()
    for call in (
        lambda: model.save("net.cfg"),
        lambda: model.save("trained.weights", layers=2),
        lambda: jaxnet.export_onnx(model, "net.weights"),
        lambda: list(jaxnet.detect_video(model, "boxes.mp4", out="clip.mp4")),
        lambda: list(jaxnet.detect_video(model, "boxes.mp4", out="./boxes.mp4")),
    ):
        with pytest.raises(jaxnet.JaxnetError, match="would replace"):
            call()
    assert files() == before
    model.save("trained.weights")
    assert Path("trained.weights").read_bytes() == before[Path("net.weights")]


def test_the_demo_set_replaces_no_file_and_is_finished_after_an_interruption(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_SPLITS", {"train": 1, "valid": 1})
    (tmp_path / "theirs/valid").mkdir(parents=True)
    with pytest.raises(jaxnet.JaxnetError, match="valid: is in the way of the demo set"):
        demo.write_demo(tmp_path / "theirs")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(demo, "write_lines", Mock(side_effect=KeyboardInterrupt))
        demo.write_demo(tmp_path / "ours")
    assert demo.write_demo(tmp_path / "ours").is_file()


@pytest.mark.parametrize("refusals", [3, 100])
def test_a_file_that_a_scanner_holds_for_a_moment_is_replaced(tmp_path, monkeypatch, refusals):
    """Windows refuses to rename a file that another process has open."""
    path = tmp_path / "net_last.weights"
    path.write_text("old\n")
    outcomes = [PermissionError(13, "Access is denied")] * refusals + [DEFAULT]
    monkeypatch.setattr(os, "replace", Mock(side_effect=outcomes, wraps=os.replace))
    monkeypatch.setattr("time.sleep", Mock())
    with nullcontext() if refusals == 3 else pytest.raises(jaxnet.JaxnetError, match="Access is denied"):
        write_lines(path, ["new"])
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new\n" if refusals == 3 else "old\n"]


def test_the_result_json_of_darknet_itself_counts_as_an_earlier_output(run):
    Path("result.json").write_text('[\r\n{\r\n "frame_id":1, \r\n "filename":"a.png", \r\n "objects": [ ]}]')
    assert run(f"detector test {FILES} obj/a.png -out result.json")[0] == 0
