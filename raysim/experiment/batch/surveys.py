"""Has a worker survey a user's data function, though `prepare` expects the answer at once."""

from collections.abc import Callable, Generator
from typing import Any

from raysim.data.sources.function import Recipe, Survey
from raysim.experiment.prepare import Prepared, prepare
from raysim.experiment.stages import Stage, SurveyData
from raysim.job.schema.job import Job


class _NotSurveyed(Exception):
    pass


def prepared_by_stages(
    job: Job, data: Any, before_reading: Callable[[], None]
) -> Generator[Stage, Any, Prepared]:
    """`prepare` is given up where it needs a survey, and begun again once that has been made."""
    # It asks a second time if targets turn out to be classes.
    by_task: dict[str | None, list[Survey]] = {}

    def known(recipe: Recipe) -> list[Survey]:
        if recipe.job.data.task not in by_task:
            raise _NotSurveyed(recipe)
        return by_task[recipe.job.data.task]

    while True:
        before_reading()
        try:
            return prepare(job, data, known)
        except _NotSurveyed as missing:
            (recipe,) = missing.args
        by_task[recipe.job.data.task] = yield SurveyData(recipe)
