"""MLflow, through a client of its own, so that a run that the user has active is left alone."""

import re
import time

from mlflow import MlflowClient, MlflowException
from mlflow import environment_variables as environment
from mlflow.entities import Metric, Param, Run, RunTag

from raysim.experiment.trackers.tracker import PROJECT, Description, Metrics

_STATUS = {"finished": "FINISHED", "interrupted": "KILLED"}


class MLflow:
    def __init__(self, run: Description, id: str | None) -> None:
        self._client = MlflowClient()
        found = (id and self._find(id)) or self._create(run)
        self.id: str = found.info.run_id
        self.rounds = int(found.data.metrics.get("round", 0))
        self._client.update_run(self.id, status="RUNNING")
        # A parameter can never change, so what a resume changes becomes a tag.
        had, has = found.data.params, {_key(key): str(each) for key, each in run.parameters.items()}
        self._client.log_batch(
            self.id,
            params=[Param(key, has[key]) for key in has if key not in had],
            tags=[RunTag(key, has[key]) for key in has if had.get(key, has[key]) != has[key]],
        )

    def log(self, number: int, metrics: Metrics) -> None:
        now = int(time.time() * 1000)
        batch = [Metric(_key(name), value, now, number) for name, value in metrics.items()]
        self._client.log_batch(self.id, batch)

    def close(self, status: str, number: int, final: Metrics) -> None:
        self.log(number, final)
        self._client.set_terminated(self.id, _STATUS.get(status, "FAILED"))

    def _find(self, id: str) -> Run | None:
        """`None` if the store is another than before, or the run was deleted from it."""
        try:
            found = self._client.get_run(id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return found if found.info.lifecycle_stage == "active" else None

    def _create(self, run: Description) -> Run:
        experiment = environment.MLFLOW_EXPERIMENT_ID.get()
        if not experiment:
            name = environment.MLFLOW_EXPERIMENT_NAME.get() or PROJECT
            found = self._client.get_experiment_by_name(name)
            experiment = found.experiment_id if found else self._client.create_experiment(name)
        tags = {"folder": str(run.folder)} | ({"sweep": run.sweep} if run.sweep else {})
        return self._client.create_run(experiment, tags=tags, run_name=run.name)


def _key(name: str) -> str:
    """MLflow takes few characters, and reads a key as a path. Others are given by their codes."""
    return re.sub(r"(?<!^final)/|[^\w./ -]", lambda found: f"_{ord(found[0]):x}_", name)
