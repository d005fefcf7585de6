"""Runs for MLflow, in a local SQLite file or on the server that the user names."""

import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from jaxnet.extras import require
from jaxnet.loggers.base import Logger, Row
from jaxnet.training.callbacks import RunEnd, RunStart

_RUN_TAG = "jaxnet.run"
_ROWS_IN_A_REQUEST = 50  # MLflow splits a request of over 1,000 values, and a kill could then halve a row
_STATUS = {"signal": "KILLED", "error": "FAILED"}


class MLflow(Logger):
    """Logs the settings, the losses, the learning rate and the scores. It turns off MLflow's telemetry.

    Args:
        tracking_uri: By default `MLFLOW_TRACKING_URI` or what `mlflow.set_tracking_uri` was given, and
            without either the file `mlflow.db` in the run's folder.
        experiment: By default `MLFLOW_EXPERIMENT_NAME`, or else the name of the cfg.
    """

    def __init__(self, tracking_uri: str | None = None, experiment: str | None = None) -> None:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # MLflow has no other switch
        for module in ("sqlalchemy", "alembic", "mlflow"):
            require(module, "mlflow", "logging to MLflow")
        self._tracking_uri = tracking_uri
        self._experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")

    def open(self, run: RunStart, folder: Path) -> int:
        import mlflow

        uri = self._tracking_uri
        artifacts = None
        if not (uri or mlflow.is_tracking_uri_set()):
            folder.mkdir(parents=True, exist_ok=True)
            uri = f"sqlite:///{(folder / 'mlflow.db').absolute().as_posix()}"
            artifacts = (folder / "mlflow-artifacts").absolute().as_uri()
        self._client = client = mlflow.MlflowClient(uri)

        name = self._experiment or run.model.spec.file.stem
        experiment = client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else client.create_experiment(name, artifacts)
        if earlier := client.search_runs([experiment_id], f"tags.`{_RUN_TAG}` = '{run.id}'"):
            self._run_id = earlier[0].info.run_id
            client.update_run(self._run_id, "RUNNING")
            return max(
                (rate.step for rate in client.get_metric_history(self._run_id, "learning_rate")), default=0
            )

        self._run_id = client.create_run(experiment_id, tags={_RUN_TAG: run.id}, run_name=run.id).info.run_id
        parameters = [
            mlflow.entities.Param(re.sub(r"^(\[net\] |--|the )", "", key), value)
            for key, value in run.settings.items()
            if not key.startswith(("layer", "the kind of layer"))
        ]
        client.log_batch(self._run_id, params=parameters)
        return 0

    def write(self, rows: Sequence[Row]) -> None:
        from mlflow.entities import Metric

        now_ms = int(1000 * time.time())
        for start in range(0, len(rows), _ROWS_IN_A_REQUEST):
            metrics = [
                Metric(name, value, now_ms, row.iteration)
                for row in rows[start : start + _ROWS_IN_A_REQUEST]
                for name, value in row.values.items()
            ]
            self._client.log_batch(self._run_id, metrics)

    def close(self, end: RunEnd) -> None:
        self._client.set_terminated(self._run_id, _STATUS.get(end.reason, "FINISHED"))
