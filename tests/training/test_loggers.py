"""The loggers, read back by TensorBoard's and MLflow's own readers."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import jaxnet
from jaxnet.training.run_folder import RunFolder
from tests.training.support import fit, history


def tensorboard_curves(name):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    runs = (EventAccumulator(str(folder)).Reload() for folder in Path("run/tensorboard").iterdir())
    return sorted([(event.step, event.value) for event in run.Scalars(name)] for run in runs)


def mlflow_curves(name, file="run/mlflow.db"):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{Path(file).absolute()}")
    runs = client.search_runs([client.get_experiment_by_name("net").experiment_id])
    assert {(run.info.status, run.data.params["batch"]) for run in runs} == {("FINISHED", "8")}
    curves = (client.get_metric_history(run.info.run_id, name) for run in runs)
    return sorted(sorted((metric.step, metric.value) for metric in curve) for curve in curves)


@pytest.fixture(autouse=True)
def own_mlflow_settings(monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "")  # so that it is restored
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("name", "curves"),
    [("tensorboard", tensorboard_curves), pytest.param("mlflow", mlflow_curves, marks=pytest.mark.slow)],
)
def test_a_resumed_run_has_each_step_once(start, monkeypatch, name, curves):
    beside_the_run = {*os.listdir(), "run"}
    fit(start, 2)  # before there was a logger
    fit(start, 2, log=name)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # killed, with updates 5 to 7 not saved
        patch.setattr(RunFolder, "save", lambda *arguments: sys.exit())
        fit(start, 3, log=name)
    fit(start, 2, log=name)
    shutil.copy("run/resume-before.npz", "run/resume.npz")  # back to iteration 4, which the log has passed
    fit(start, 4, log=name)

    (losses,) = curves("loss")
    assert [step for step, _ in losses] == list(range(1, 9))
    assert [loss for _, loss in losses] == pytest.approx([float(row["loss"]) for row in history()])
    assert [step for step, _ in curves("map50")[0]] == [2, 4, 6, 8]

    fit(start, 1, log=name, clear=True)
    assert sorted(map(len, curves("loss"))) == [1, 8]
    assert set(os.listdir()) == beside_the_run


def test_an_event_file_that_a_kill_cut_short_is_made_up_for(start):
    fit(start, 3, log="tensorboard")
    (file,) = Path("run/tensorboard").glob("*/*")
    file.write_bytes(file.read_bytes()[:-9])
    fit(start, 1, log="tensorboard")
    assert [step for step, _ in tensorboard_curves("loss")[0]] == [1, 2, 3, 4]


@pytest.mark.slow
def test_mlflow_follows_the_users_store_and_sends_no_telemetry(start, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('own.db').absolute()}")
    fit(start, 1, callbacks=[jaxnet.loggers.MLflow()])
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert len(mlflow_curves("loss", "own.db")) == 1
    assert not Path("run/mlflow.db").exists()


def test_a_failing_logger_costs_no_training(start):
    with pytest.warns(jaxnet.JaxnetWarning, match="TensorBoard logger has failed") as caught:
        assert fit(start, 3, save_every=1, callbacks=[jaxnet.loggers.TensorBoard("net.cfg")]).iteration == 3
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [("tensorboard", r"\[tensorboard\]"), ("mlflow", r"\[mlflow\]"), ("mlfow", "use one of mlflow")],
)
def test_a_missing_extra_or_a_wrong_name_stops_before_the_training(start, monkeypatch, name, message):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(jaxnet.JaxnetError, match=message):
        fit(start, 1, log=name)
    assert not Path("run").exists()


NEW_LOGGER = """
from jaxnet.loggers.base import Logger

class Lines(Logger):
    def open(self, run, folder):
        self.file = folder / "lines.txt"
        return 0

    def write(self, rows):
        self.file.write_text(" ".join(str(row.iteration) for row in rows))
"""


def test_a_new_logger_is_one_file(start, add_module):
    add_module(jaxnet.loggers, "lines", NEW_LOGGER)
    assert "lines" in jaxnet.loggers.names()
    fit(start, 2, log="lines")
    assert Path("run/lines.txt").read_text() == "1 2"
