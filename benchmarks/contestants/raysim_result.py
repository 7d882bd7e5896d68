"""Read a finished `raysim run` into the result that the other contestants write themselves.

python raysim_result.py SCRATCH ROUNDS
"""

import json
import sys
from pathlib import Path

import raysim
from raysim.results.folder import MODEL


def main(scratch: Path, rounds: int) -> None:
    table = raysim.load(scratch / "run").rounds.set_index("round")
    # The table holds lengths, not dates. Counting back from the saving of the model puts every
    # round late by the time that the last checkpoint took, so it errs against raysim.
    saved = (scratch / "run" / MODEL).stat().st_mtime
    ends = saved - table["wall_seconds"].sum() + table["wall_seconds"].cumsum()
    accuracy = table["test_accuracy"].dropna()
    result = {
        "ends": ends.tolist(),
        "evaluated": accuracy.index.tolist(),
        "accuracy": float(accuracy[rounds]) if rounds in accuracy else None,
    }
    (scratch / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
