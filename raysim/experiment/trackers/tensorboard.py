"""TensorBoard: event files in the run's own folder."""

from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch.utils.tensorboard import SummaryWriter

from raysim.experiment.trackers.tracker import Description, Metrics

_FOLDER, _SUFFIX = "tensorboard", ".raysim"
_FLUSH_SECONDS = 5


class TensorBoard:
    """A resume writes the events afresh. `purge_step` tells a viewer that is open."""

    def __init__(self, run: Description, id: str | None) -> None:
        self.id, self.rounds = _FOLDER, 0
        for earlier in (run.folder / _FOLDER).glob(f"*{_SUFFIX}"):
            earlier.unlink()
        self._writer = SummaryWriter(
            run.folder / _FOLDER, purge_step=0, flush_secs=_FLUSH_SECONDS, filename_suffix=_SUFFIX
        )
        assert self._writer.file_writer
        self._writer.file_writer.add_summary(hparams_pb(run.parameters))

    def log(self, number: int, metrics: Metrics) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, number)

    def close(self, status: str, number: int, final: Metrics) -> None:
        self.log(number, final)
        self._writer.close()
