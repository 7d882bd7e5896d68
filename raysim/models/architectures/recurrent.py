"""An LSTM that reads a row from its start, and answers after its last step."""

import itertools

from torch import Tensor, nn

from raysim.data.shards import DataSummary


class Recurrent(nn.Module):
    """Rows are [steps] tokens, or [steps, values]."""

    def __init__(self, data_summary: DataSummary, embedding: int, hidden: list[int]) -> None:
        super().__init__()
        self.embedding: nn.Module = nn.Identity()
        if data_summary.tokens:
            self.embedding = nn.Embedding(max(data_summary.tokens, data_summary.outputs), embedding)
        widths = [embedding if data_summary.tokens else data_summary.shape[-1], *hidden]
        self.lstm = nn.ModuleList(
            nn.LSTM(before, after, batch_first=True) for before, after in itertools.pairwise(widths)
        )
        self.output = nn.Linear(widths[-1], data_summary.outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = self.embedding(x)
        for layer in self.lstm:
            x, _ = layer(x)
        scores: Tensor = self.output(x[:, -1])
        return scores
