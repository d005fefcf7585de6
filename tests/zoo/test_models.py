"""The models of the zoo, and YOLOX files, by `--model` and `jaxnet.load`."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import onnx
import pytest

import jaxnet
from jaxnet.cli.main import main
from jaxnet.errors import JaxnetError, JaxnetWarning
from jaxnet.projects.model_files import find_model
from jaxnet.zoo import darknet_files
from jaxnet.zoo.catalog import COCO_NAMES, ZOO
from tests.interop.tiny_yolox import Style, tiny_yolox


@pytest.fixture
def importer(project, monkeypatch):
    """Stands in for the import of a YOLOX file, and gives the miniature net."""

    def copy_the_net(onnx, cfg, trained_on):
        shutil.copy("net.cfg", cfg)
        shutil.copy("net.weights", cfg.with_suffix(".weights"))

    onnx.save(tiny_yolox(Style()), "mine.onnx")
    mock = Mock(side_effect=copy_the_net)
    monkeypatch.setattr(darknet_files, "import_model", mock)
    return mock


def test_the_list_of_models(capsys, cache):
    assert main(["models"]) == 0
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if line}
    assert set(ZOO) <= set(rows)
    assert " ".join(rows["yolox-nano"]) == "yolox-nano Apache-2.0 3.7 MB 416 1.08 COCO AP 25.8"
    assert not cache.exists()


def test_each_file_has_its_own_place_in_a_mirror():
    assert len({model.file.mirror_path for model in ZOO.values()}) == len(ZOO)


def test_the_names_of_coco_are_in_darknets_order(shared):
    darknets = (shared / "models/yolo-fastest-1.1/coco.names").read_text().splitlines()
    respelled = {theirs for ours, theirs in zip(COCO_NAMES, darknets, strict=True) if ours != theirs}
    assert respelled == {"motorbike", "aeroplane", "sofa", "pottedplant", "diningtable", "tvmonitor"}


def test_detect_with_a_name_of_the_zoo(tiny, project):
    assert main(["detect", "--model", "tiny", "--json", "found.json", "obj/a.png"]) == 0
    (frame,) = json.loads(Path("found.json").read_text())
    assert {found["name"] for found in frame["objects"]} == {"box", "border"}


def test_the_makers_file_of_yolo_fastest(shared, monkeypatch):
    monkeypatch.setenv("JAXNET_MODELS", str(shared / "models/yolo-fastest-1.1"))
    model = jaxnet.load("yolo-fastest")
    assert model.source.name == "yolo-fastest-1.1.weights"
    assert model.names == COCO_NAMES
    assert model.iteration == 0


def test_another_export_does_not_pass_for_the_makers_file(shared, monkeypatch):
    monkeypatch.setenv("JAXNET_MODELS", str(shared / "models/yolox-nano"))
    with pytest.raises(JaxnetError, match="SHA-256"):
        jaxnet.load("yolox-nano")


def test_the_name_of_a_shipped_cfg_keeps_its_meaning(tmp_path, cache, capsys):
    model = jaxnet.load("yolov4-tiny.cfg")
    assert model.names == COCO_NAMES
    model.save(tmp_path / "own.weights", layers=2)
    assert jaxnet.load("yolov4-tiny", tmp_path / "own.weights", partial=True).names == COCO_NAMES
    assert jaxnet.load("yolo").source is None
    assert main(["summary", "--cfg", "yolov4-tiny"]) == 0
    assert not cache.exists()

    with pytest.raises(JaxnetError, match="cannot fetch yolov4-tiny"):
        jaxnet.load("yolov4-tiny")
    assert main(["summary", "--model", "yolov4-tiny"]) == 1
    assert "cannot fetch yolov4-tiny" in capsys.readouterr().err


def test_only_a_project_hides_a_model_of_the_zoo(tiny, project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny").mkdir()
    assert jaxnet.load("tiny").names == ("box", "border")
    shutil.copytree(project, "tiny", dirs_exist_ok=True)
    assert find_model("tiny").cfg == Path("tiny/net.cfg")


def test_an_onnx_file_is_imported_once_for_each_content(importer):
    first = find_model("mine.onnx")
    assert first.load().names is None
    assert find_model(shutil.copy("mine.onnx", "copy.ONNX")) == first
    assert importer.call_count == 1
    onnx.save(tiny_yolox(Style(reach=2)), "mine.onnx")
    assert find_model("mine.onnx").weights != first.weights


def test_one_graph_with_other_weights_beside_it_is_another_model(importer):
    paths = [Path("first/net.onnx"), Path("second/net.onnx")]
    for reach, path in enumerate(paths):
        path.parent.mkdir()
        model = tiny_yolox(Style(reach=reach))
        onnx.save(model, path, save_as_external_data=True, location="tensors.bin", size_threshold=0)
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert find_model(paths[0]).weights != find_model(paths[1]).weights


def test_a_damaged_conversion_is_made_again(importer):
    weights = find_model("mine.onnx").weights
    weights.write_bytes(weights.read_bytes()[::-1])
    with pytest.warns(JaxnetWarning, match="damaged"):
        assert find_model("mine.onnx").weights.read_bytes() == Path("net.weights").read_bytes()


def test_a_failed_conversion_leaves_nothing(importer, cache):
    def fail_halfway(onnx, cfg, trained_on):
        shutil.copy("net.cfg", cfg)
        raise JaxnetError("cannot be expressed", onnx)

    importer.side_effect = fail_halfway
    with pytest.raises(JaxnetError, match="cannot be expressed"):
        find_model("mine.onnx")
    assert {path.name for path in cache.rglob("*") if path.is_file()} <= {".lock"}


@pytest.mark.slow
def test_a_yolox_file_finds_a_person_by_name(shared):
    model = jaxnet.load(shared / "models/yolox-nano/yolox_nano.onnx")
    image = shared / "models/images/000000519208_352x288.png"
    assert "person" in jaxnet.detect(model, image).names
