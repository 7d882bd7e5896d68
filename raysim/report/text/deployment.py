"""Privacy, compression and personalization as text: what each did, segment by segment."""

from dataclasses import dataclass

from raysim.audit.run import Run
from raysim.report.terminal.console import number, size
from raysim.report.text.grid import Grid, each, grid_of, has_personal_scores, metric_of
from raysim.schedule.privacy.accounting import counts_sampling

_NEARLY = 0.9  # of a target for ε


@dataclass(frozen=True)
class Part:
    title: str
    fact: str
    caption: str
    grid: Grid


def parts_of(run: Run) -> list[Part]:
    """One for each that the job has."""
    makers = {"privacy": _privacy, "compression": _compression, "personalization": _personal}
    job = run.job
    parts = [make(run) for key, make in makers.items() if key in job and len(run.rounds)]
    return [part for part in parts if part]


def _privacy(run: Run) -> Part:
    keys, audit, cap = run.job["privacy"], run.audit, run.job["round"].get("clients")
    is_capped, spent = bool(cap and cap < len(run.clients)), run.rounds["epsilon"].iloc[-1]
    if "sampling_rate" not in keys:
        grounds = "for the client that joined the most rounds"
    elif not counts_sampling(keys["noise_multiplier"], is_capped):
        grounds = "which is too small for amplification by sampling to be counted"
    else:
        grounds = f"with amplification by secret sampling at {keys['sampling_rate']:g}"
    if is_capped:
        grounds += "; the capped cohort is accounted at half that multiplier"
    fact = (
        f"ε = {spent:.4g} at δ = {keys['delta']:g} from a noise multiplier of "
        f"{keys['noise_multiplier']:g}, {grounds}"
    )
    columns = {
        "segment": audit["segment"],
        "largest ε": each(audit["epsilon"], ".4g"),
        "updates clipped": each(audit["clipped"], ".1%"),
        "share before clipping": each(audit["after_work"], ".1%"),
        "after clipping": each(audit["after_clipping"], ".1%"),
    }
    caption = "ε covers the models alone: the tables and scores here are not private."
    if "sampling_rate" not in keys and spent < _NEARLY * keys.get("epsilon", 0):
        caption += " The noise for a target ε is chosen for a client that joins every round."
    return Part("Privacy", fact, caption, grid_of(columns))


def _compression(run: Run) -> Part:
    rounds, audit, updates = run.rounds, run.audit.set_index("segment"), run.updates
    uploads = (rounds["accepted"] + rounds["abandoned"]).sum()
    fact = f"{size(rounds['bytes_up'].sum() / uploads)} an upload" if uploads else "nothing arrived"
    on_network = run.clients.groupby("segment")["seconds_on_network"].mean()
    late = (updates["outcome"] == "late").groupby(updates["segment"]).mean()
    columns = {
        "segment": audit.index.to_series(),
        "seconds on network": each(on_network.reindex(audit.index), ",.1f"),
        "late": each(late.reindex(audit.index), ".1%"),
        "compression error": each(audit["compression_error"], ".1%"),
    }
    caption = (
        "The error is the norm of what compression changed, divided by the norm of what the client "
        "meant to send."
    )
    return Part("Compression", fact, caption, grid_of(columns))


def _personal(run: Run) -> Part | None:
    if not has_personal_scores(run):
        return None
    audit, figures = run.audit, run.summary
    score, form = metric_of(run)
    fact = (
        f"{score} {number(figures[f'personal_{score}'], form)} on a client's own rows, where the "
        f"shared model has {number(figures[f'test_{score}'], form)}"
    )
    shared, personal = (audit[f"{model}_{score}_on_others"] for model in ("shared", "personal"))
    columns = {
        "segment": audit["segment"],
        "own rows: shared": each(audit[f"test_{score}"], form),
        "own rows: personal": each(audit[f"personal_{score}"], form),
        "others: shared": each(shared, form),
        "others: personal": each(personal, form),
        "change": each(personal - shared, f"+{form}"),
    }
    caption = (
        f"The {score} of the shared model and of each client's personal model, including clients "
        "that never had an update accepted."
    )
    return Part("Personalization", fact, caption, grid_of(columns))
