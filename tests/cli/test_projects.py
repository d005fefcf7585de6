"""A project as one word, and the other ways to say what a training starts from."""

import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

import jaxnet
from jaxnet.cli.main import main
from jaxnet.projects.folder import ProjectFolder

pytestmark = pytest.mark.usefixtures("blank_chart")

BRIEFLY = ["--devices", "1", "--steps", "2"]


@pytest.fixture
def cells(project, tmp_path, monkeypatch):
    """The miniature project with starting weights, moved to `my cells` in the current folder."""
    Path("obj.data").rename("net.data")
    Path("net.weights").rename("start.weights")
    monkeypatch.chdir(tmp_path)
    project.rename("my cells")
    return Path("my cells")


@pytest.fixture
def fit(monkeypatch):
    """Stands in for the training, and returns the model that it would start from."""
    mock = Mock(side_effect=lambda model, *arguments, **options: model)
    monkeypatch.setattr(jaxnet, "fit", mock)
    monkeypatch.setattr("jaxnet.projects.project.fit", mock)
    return mock


def test_training_ends_with_the_scores_and_a_command_that_works(cells, capsys):
    shutil.rmtree(cells / "backup")  # git and zip drop an empty folder
    assert main(["check", "my cells"]) == 0
    assert main(["train", "my cells", *BRIEFLY]) == 0
    output = capsys.readouterr().out
    assert "starting weights, my cells/start.weights" in output
    assert "Final: mAP@0.50 1.0000 at iteration 2" in output
    assert "Best:  mAP@0.50 1.0000 at iteration 2, in my cells/backup/net_best.weights" in output
    evaluate = next(line for line in output.splitlines() if "jaxnet evaluate" in line)
    assert shlex.split(evaluate) == [
        "jaxnet",
        "evaluate",
        "--model",
        "my cells",
        "--report",
        "my cells/report",
    ]
    assert main(shlex.split(evaluate)[1:]) == 0
    assert "mAP@0.50 = 1.0000" in capsys.readouterr().out

    cells.rename("moved")
    assert main(["train", "--cfg", "moved/net.cfg", *BRIEFLY]) == 0
    assert "Resuming" in capsys.readouterr().out
    assert jaxnet.load("moved").iteration == 4
    assert jaxnet.load("moved").names == ("block", "frame")


def test_a_run_that_began_with_other_weights_goes_on_from_its_last(cells, capsys):
    jaxnet.fit(jaxnet.load(cells / "net.cfg"), cells / "net.data", 1, cells / "backup", devices=1)
    assert main(["train", "my cells", *BRIEFLY]) == 1
    assert "or net_last.weights" in capsys.readouterr().err
    assert main(["train", "my cells", "--weights", "my cells/backup/net_last.weights", *BRIEFLY]) == 0
    assert "from iteration 1 to 3" in capsys.readouterr().out
    assert main(["train", "my cells", "--clear", *BRIEFLY]) == 0
    assert "Final: mAP@0.50 1.0000 at iteration 2" in capsys.readouterr().out


@pytest.mark.parametrize("words", [["my cells"], ["--model", "my cells"], ["--cfg", "my cells/net.cfg"]])
def test_each_way_to_name_a_project_uses_its_starting_weights(cells, fit, words):
    assert main(["train", *words, "--patience", "3", "--freeze", "2"]) == 0
    model, data = fit.call_args.args
    out = fit.call_args.kwargs["out"]
    assert (model.source, data, out) == (cells / "start.weights", cells / "net.data", cells / "backup")
    assert model.spec == jaxnet.read_cfg(cells / "net.cfg", overrides={"freeze": 2})
    assert fit.call_args.kwargs["patience"] == 3


def test_a_model_on_other_data_starts_from_its_best_weights_at_iteration_0(cells, fit, capsys):
    start = jaxnet.load(cells / "net.cfg", cells / "start.weights")
    replace(start, header=replace(start.header, seen=10**9)).save(cells / "backup/net_best.weights")
    shutil.copytree(cells, "other")
    words = ["--model", "my cells", "--data", "other/net.data"]
    assert main(["check", *words]) == 0
    assert main(["train", *words]) == 0
    model, _ = fit.call_args.args
    out = fit.call_args.kwargs["out"]
    assert (model.source, model.seen, out) == (cells / "backup/net_best.weights", 0, Path("other/backup"))
    assert not fit.call_args.kwargs["clear"]

    Path("other/net.data").write_text("classes = 3")
    assert main(["train", *words]) == 1
    assert "`jaxnet new other/net.data --out PROJECT" in capsys.readouterr().err


def test_the_order_of_a_projects_weights(cells):
    folder = ProjectFolder.open(cells)
    assert folder.weights == cells / "start.weights"
    for label in ("last", "final", "best"):
        weights = cells / f"backup/net_{label}.weights"
        weights.touch()
        assert folder.weights == weights


def test_a_project_without_weights_can_be_looked_at_but_not_run(cells, capsys):
    (cells / "start.weights").unlink()
    assert main(["evaluate", "--model", "my cells"]) == 1
    assert "has no weights yet" in capsys.readouterr().err
    assert main(["preview", "--model", "my cells"]) == 0


def test_a_second_cfg_in_a_project_is_not_its_own(cells, fit, capsys):
    shutil.copy(cells / "net.cfg", cells / "trial.cfg")
    assert ProjectFolder.open(cells).cfg == cells / "net.cfg"
    assert main(["train", "--cfg", "my cells/trial.cfg", "--data", "my cells/net.data"]) == 0
    assert "start.weights: is not used" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train", "give one of these"),
        ("train . --cfg net.cfg", "give one of these"),
        ("train nothing", "nothing: is no project's folder"),
        ("train obj", "holds no .cfg file"),
        ("train . --freeze 1 --set freeze=2", "give only one"),
        ("check --cfg net.cfg", "give --data"),
        ("summary", "give --model"),
        ("summary --model . --cfg net.cfg", "either --model or --cfg"),
        ("summary --model yolox_nano", "did you mean yolox-nano"),
        ("summary --model net.weights", "half of a model"),
        ("train --cfg net.cfg --epochs 2", "--epochs is for a project"),
        ("summary --model nothing.onnx", "nothing.onnx: cannot read"),
        ("evaluate --cfg net.cfg --data obj.data", "--cfg needs --weights"),
        ("evaluate --cfg net.cfg --weights net.weights", "give --data"),
    ],
)
def test_a_mistake_is_one_message(project, capsys, words, message):
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
