"""Check the keys that a job ties to labels against the classes that its data has."""

from raysim.data.shards import DataSummary
from raysim.job.schema.job import Job
from raysim.job.schema.values import KeyProblem
from raysim.util.errors import InputError

_WHY_NO_CLASSES = {
    "quadratic": "quadratic data has none",
    "regression": "this data's y holds floats, so it is a regression",
    "classification": "this data has a label for each position of a row",
}


def check_ties(job: Job, data_summary: DataSummary) -> None:
    for key, tie in job.tied_to_labels().items():
        if data_summary.labels is None:
            raise InputError(
                f"{key}.by_label: needs one class for each row, and "
                f"{_WHY_NO_CLASSES[data_summary.task]}. Give a list with a value for each client."
            )
        try:
            tie.of_classes(data_summary.outputs, data_summary.classes)
        except KeyProblem as problem:
            raise InputError(f"{key}.{problem.key}: {problem}") from None
