"""Time and memory of `raysim complete` on two sites of 100,000 rows. Linux only.

    python benchmarks/vertical.py [numbers mixed apart coarse flags psi]

The time is the whole command's, and the memory the peak of all its processes' summed PSS.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from watch import Command, watch

ROWS, OWN_COLUMNS = 100_000, 10


@dataclass(frozen=True)
class Case:
    numbers: int  # shared columns
    levels: tuple[int, ...]  # of each shared category
    gaps: float  # the share of all cells
    overlap: float
    matching: str = "hashes"


CASES = {
    "numbers": Case(4, (), 0, 0.5),
    "mixed": Case(12, (2, 5, 12, 80), 0.1, 0.5),
    "apart": Case(12, (2, 5, 12, 80), 0.1, 0),
    "coarse": Case(0, (2, 5, 12), 0.1, 0),
    "flags": Case(1, (2,) * 12, 0.1, 0),
    "psi": Case(4, (), 0, 0.5, "psi"),
}


def write_sites(case: Case, folder: Path) -> None:
    """Every column is a noisy view of four hidden traits."""
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(0)
    people = 2 * ROWS - round(case.overlap * ROWS)
    traits = rng.normal(size=(people, 4))

    def column(levels: int = 0) -> pd.Series:
        values = pd.Series(traits @ rng.normal(size=4) + rng.normal(0, 0.5, people))
        if levels:
            values = pd.qcut(values, levels, [f"level {at}" for at in range(levels)])
        return (values if levels else values.round(4)).mask(rng.random(people) < case.gaps)

    kinds = [0] * case.numbers + list(case.levels)
    shared = {f"shared{at}": column(levels) for at, levels in enumerate(kinds)}
    job = f'id_column = "id"\nmatching = "{case.matching}"\n'
    for site, rows in (("a", slice(ROWS)), ("b", slice(-ROWS, None))):
        own = {f"{site}{at}": column(4 if at < 2 else 0) for at in range(OWN_COLUMNS)}
        pd.DataFrame(shared | own)[rows].to_csv(folder / f"{site}.csv", index_label="id")
        job += f'[sites.{site}]\npath = "{site}.csv"\n'
    (folder / "job.toml").write_text(job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    names = parser.parse_args().cases or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"no case {unknown[0]}. Choose from: {', '.join(CASES)}.")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            # In another process: pages shared with this one would flatter the command's PSS.
            writer = multiprocessing.Process(target=write_sites, args=(CASES[name], folder))
            writer.start()
            writer.join()
            words = [sys.executable, "-m", "raysim", "complete", folder / "job.toml"]
            watched = watch([Command([*words, "--out", folder / "out"], {})], folder / "log")
            seconds = time.time() - watched.began
            print(f"{name:<8} {seconds:5.1f} s {watched.peak_mib:6,.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
