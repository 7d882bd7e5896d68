"""One process of a workload on pfl, with its own FederatedAveraging and in-memory datasets.

python pfl_worker.py SHARDS SCRATCH ROUNDS [fused]

pfl leaves buffers alone, so BatchNorm is scored with the statistics of the latest clients.
"""

import itertools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from exported import Exported, write_result
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam import NNTrainHyperParams
from pfl.metrics import Metrics
from torch import Tensor, distributed, nn
from torch.nn import functional


class Classifier(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(self.module(x), y)

    def metrics(self, x: Tensor, y: Tensor) -> dict[str, Any]:
        """None, since pfl always evaluates in its first round."""
        return {}


class RoundEnds(TrainingProcessCallback):
    def __init__(self) -> None:
        self.moments: list[float] = []

    def after_central_iteration(self, *_: Any, **__: Any) -> tuple[bool, Metrics]:
        self.moments.append(time.time())
        return False, Metrics()


def joined_model(module: nn.Module, local_optimizer: Callable[..., Any], scratch: Path) -> Any:
    """pfl joins its workers on this import, at a store that listens on every address.

    Meeting through a file keeps them off the LAN. The rounds use Gloo either way.
    """
    join, meeting = distributed.init_process_group, {"init_method": (scratch / "store").as_uri()}
    with mock.patch.object(distributed, "init_process_group", lambda **own: join(**own | meeting)):
        from pfl.model.pytorch import PyTorchModel

    return PyTorchModel(module, local_optimizer, torch.optim.SGD(module.parameters(), lr=1.0))


def main(shards: Path, scratch: Path, rounds: int, is_fused: bool) -> None:
    task, ends = Exported(shards), RoundEnds()
    # pfl makes a new optimiser for each client, so no state passes from one to the next.
    optimizer = task.optimizer_maker(fused=True) if is_fused else task.optimizer_maker()
    model = joined_model(Classifier(task.model), optimizer, scratch)
    torch.manual_seed(distributed.get_rank())
    # pfl's own random sampler may pick a client twice in a round.
    invited = itertools.chain.from_iterable(task.cohorts())
    clients = FederatedDataset(
        lambda client: Dataset(task.rows(task.shuffled([client]))), lambda: next(invited)
    )
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=rounds,
            train_cohort_size=task.cohort,
            val_cohort_size=None,
        ),
        SimulatedBackend(clients, None, postprocessors=[WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=task.lr, local_batch_size=task.batch_size
        ),
        callbacks=[ends],
        send_metrics_to_platform=False,
    )
    if distributed.get_rank() == 0:
        write_result(scratch, ends.moments, task.accuracy())
    distributed.barrier()
    os._exit(0)  # Gloo's threads sometimes abort the interpreter while it shuts down.


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]), int(sys.argv[3]), is_fused=sys.argv[4:] == ["fused"])
