"""A user's loss and metrics."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from raysim.job.schema.job import Job
from raysim.job.user_code.plugins import find
from raysim.models.copying import copied
from raysim.models.outputs import main_output
from raysim.models.spec import OutputKey, TargetFormat


@dataclass(frozen=True)
class Function:
    """A user's loss or metric: from a client's outputs and targets to one value, or one a row."""

    call: Callable[[Any, Tensor], Any]
    form: TargetFormat
    output_key: OutputKey | None = None  # of the predictions, which the targets are shaped like

    @staticmethod
    def of(
        job: Job,
        key: str,
        reference: str,
        form: TargetFormat,
        device: torch.device,
        output_key: OutputKey | None = None,
    ) -> "Function":
        call = find(job, key, reference)
        call = call() if isinstance(call, type) else call
        return Function(
            copied(call).to(device) if isinstance(call, nn.Module) else call, form, output_key
        )

    @property
    def _is_torchs(self) -> bool:
        """Torch's own losses take the predictions, and nothing else that a model returns."""
        return str(getattr(self.call, "__module__", "")).startswith("torch.nn.")

    def __call__(self, output: Any, y: Tensor) -> Tensor:
        """[] or [rows]"""
        main = main_output(output, self.output_key)
        if self.form == "like the output":
            y = y.to(main.dtype).reshape(main.shape)
        elif self.form != "stored":
            y = y.reshape(len(y)).to(main.dtype if self.form == "flat floats" else y.dtype)
        value = torch.as_tensor(
            self.call(main if self._is_torchs else output, y), device=main.device
        ).to(main.dtype)
        if value.numel() == 1:
            return value.reshape(())
        if len(value) != len(y):
            raise ValueError(f"it must return one value, or one a row, not {list(value.shape)}")
        return value.reshape(len(y), -1).mean(1)
