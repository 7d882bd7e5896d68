"""A completion, for the terminal."""

from raysim.report.terminal.console import console, print_table, printable
from raysim.vertical.completion import Completion, file_of

_MATCHING = {
    "psi": "People were matched by private set intersection.",
    "hashes": "People were matched by salted hashes, which let a site test guesses at another's "
    'identifiers. matching = "psi" does not.',
}


def print_completion(completion: Completion) -> None:
    info, out = completion.info, console()
    out.print(_MATCHING[completion.matching])
    if info["pairs"]:
        print_table(
            ["site", "donor", "shared columns", "people", "matched", "filled", "median distance"],
            (
                [
                    pair["site"],
                    pair["donor"],
                    f"{len(pair['shared']):,}",
                    f"{info['sites'][pair['site']]['people']:,}",
                    f"{pair['matched']:,}",
                    f"{pair['filled']:,}",
                    "-" if pair["distance"] is None else f"{pair['distance']:.3g}",
                ]
                for pair in info["pairs"]
            ),
            left=2,
        )
    if info["errors"]:
        out.print("Errors on hidden values. The baseline fills with the mean or commonest value:")
        print_table(
            ["site", "column", "measure", "hidden", "error", "baseline", "helps"],
            (
                [
                    *(row[key] for key in ("site", "column", "measure")),
                    f"{row['hidden']:,}",
                    f"{row['error']:.4g}",
                    f"{row['baseline']:.4g}",
                    "yes" if row["helps"] else "no",
                ]
                for row in info["errors"]
            ),
            left=3,
        )
    for warning in completion.warnings:
        out.print(f"Warning: {printable(warning)}")
    files = ", ".join(map(file_of, info["sites"]))
    out.print(printable(f"Results are in {completion.path}: {files}"))
