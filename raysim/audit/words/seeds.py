"""What the seeds of a study agree on, in words."""

from collections.abc import Sequence

from raysim.audit.attackers import honest_costs
from raysim.audit.run import Run
from raysim.audit.setting import Setting
from raysim.audit.words.costs import cost_sentences
from raysim.audit.words.figures import listed


def sweep_finding(settings: Sequence[Setting]) -> tuple[list[str], Run | None]:
    """Its paragraphs, and the first run with a gap, if any."""
    verdicts = {each.name: each.summary["verdict"].tolist() for each in settings}
    said = [_of_one(settings[0]) if len(settings) == 1 else _of_several(verdicts)]
    for each in settings:
        costs = [honest_costs(run) for run in each.runs if len(run.costs)]
        if sentences := cost_sentences(costs) if costs else []:
            said.append(" ".join([f"{each.name}:"] * (len(settings) > 1) + sentences))
    with_gap = (
        run
        for each in settings
        for run, verdict in zip(each.runs, verdicts[each.name], strict=True)
        if verdict == "gap"
    )
    return said, next(with_gap, None)


def _of_one(setting: Setting) -> str:
    summary = setting.summary
    counts = summary["verdict"].value_counts()
    told = listed([f'"{verdict}" on {count}' for verdict, count in counts.items()])
    said = f"The audit's verdict is {told} of {len(summary)} seed{'s' * (len(summary) > 1)}."
    gaps = summary[summary["verdict"] == "gap"][["worst_served_by", "worst_served"]].dropna()
    if len(gaps) and len(gaps.drop_duplicates()) == 1 and gaps.iloc[0, 0] == "segment":
        said += f" The worst-served segment is {gaps['worst_served'].iloc[0]}."
    return said


def _of_several(verdicts: dict[str, list[str]]) -> str:
    always = [name for name, own in verdicts.items() if set(own) == {"gap"}]
    never = [name for name, own in verdicts.items() if set(own) == {"no gap"}]
    said = [f"The audit finds a gap on every seed in {len(always)} of {len(verdicts)} settings."]
    if never:
        said.append(f"It finds no gap on any seed in {len(never)}: {'; '.join(never[:6])}")
        said[-1] += " and others." if never[6:] else "."
    if rest := len(verdicts) - len(always) - len(never):
        said.append(f"In {rest} of the settings, the seeds disagree or the audit cannot tell.")
    return " ".join(said)
