"""The verdict: no all-clear for a group that was left out, no alarm for luck, and sound sums."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom

import raysim
from raysim.audit.verdict import invitations
from raysim.audit.verdict.judge import at_most
from raysim.report.page import page
from raysim.report.terminal.summary import print_summary
from tests.support import ROOT, quadratic, w

GATED = {"gates": {"c": {"share": 0.3, "spell": "2h"}}}


def job(fleet, rounds=100, **keys):
    return quadratic(fleet, rounds=rounds, **({"local": {"steps": 5}} | keys))


def verdict(run):
    return run.summary[["verdict", "worst_served", "largest_cause"]].tolist()


@pytest.mark.parametrize("name", ["scaffold", "mifa", "fedvarp"])
def test_memory_cannot_help_a_client_that_was_never_heard(simulate, name):
    each = {"clients": 2, "seconds_per_step": [1, 100], "target": [0, 10]}
    run = simulate(
        job({"a": each, "b": each}, 30, round={"deadline": 30}, algorithm={"name": name})
    )
    assert w(run) == 0
    assert run.clients["influence"].tolist() == pytest.approx([0.5, 0, 0.5, 0])
    assert verdict(run) == ["gap", "slowest", "deadline"]
    assert "holds 50.0% of the rows and got 0.0% of the model" in run.finding


@pytest.mark.parametrize("name", ["scaffold", "mifa"])
def test_memory_does_help_a_client_that_is_seldom_heard(simulate, name):
    fleet = {"all": {"clients": 4, "availability": [1, 1, 1, 0.2], "target": [0, 0, 0, 1]}}
    run = simulate(job(fleet, algorithm={"name": name}))
    assert w(run) == pytest.approx(0.25, abs=0.01)
    assert run.clients["influence"].tolist() == pytest.approx([0.25] * 4, abs=0.01)
    assert run.summary["verdict"] == "no gap"


def test_a_client_that_is_there_at_every_start_but_always_interrupted_is_found(plan):
    spells = [f"all-1,{60 * k},{60 * k + (2 if k % 24 else 30)}" for k in range(96)]
    Path("t.csv").write_text("\n".join(["client,start,end", "all-0,0,9999", *spells]))
    run = plan(job({"all": {"clients": 2, "trace": {"path": "t.csv"}}}, 96, round={"interval": 60}))
    assert run.summary["distance"] == pytest.approx(0.5 - 4 / 2 / 96)
    assert verdict(run) == ["gap", "left out", "gates"]
    assert run.finding.startswith("Client all-1 holds 50.0% of the rows and got 2.1% of the model.")


def test_four_late_clients_are_not_lost_in_the_slowest_fifth(plan, capsys):
    speeds = [1 + k / 100 for k in range(96)] + [100] * 4
    fleet = {"all": {"clients": 100, "seconds_per_step": speeds}}
    run = plan(job(fleet, 300, round={"clients": 10, "deadline": 30}))
    assert verdict(run) == ["gap", "slowest", "deadline"]
    assert run.finding.startswith("The slowest group (4 of the clients) holds 4.0% of the rows")
    print_summary(run)
    assert re.search(r"slowest +4 +4 +4.0% +0.0%", capsys.readouterr().out)
    assert "slower (100 s a step against 1.48)" in page([run, plan(job({"b": {"clients": 2}}))])


def test_clients_that_are_heard_only_twice_each_are_still_found_as_a_group(simulate):
    fleet = {"all": {"clients": 500, "target": ([0] * 9 + [10]) * 50}}
    run = simulate(job(fleet, round={"clients": 10}, privacy={"clip": 0.1, "noise_multiplier": 0}))
    assert verdict(run) == ["gap", "left out", "upload"]
    heard = run.clients.query("accepted > 0 and client % 10 == 9")
    assert run.finding.startswith(f"A group of {len(heard)} clients (all-9, all-19, all-29 and ")


@pytest.mark.parametrize(
    "fleet",
    [{"all": {"clients": 100} | GATED}, {name: {"clients": 25} | GATED for name in "abcd"}],
)
def test_the_luck_of_long_spells_is_no_gap(plan, fleet):
    rules = {"clients": 10, "interval": "30m"}
    runs = [plan(job(fleet, 50, seed=seed, round=rules)) for seed in range(6)]
    assert [run.summary["verdict"] for run in runs] == ["no gap"] * 6
    assert all(run.clients["availability"].std() > 0.1 for run in runs)


def test_a_lasting_difference_in_gates_is_told_from_that_luck(plan):
    fleet = {
        "all": {"clients": 100, "gates": {"c": {"share": [0.3] * 90 + [0.1] * 10, "spell": "2h"}}}
    }
    run = plan(job(fleet, 50, round={"clients": 10, "interval": "30m"}))
    assert verdict(run) == ["gap", "least available", "gates"]
    assert "(10 of the clients)" in run.finding
    assert "eligible less often (10% of the time against 30%)" in run.finding


def test_a_run_that_could_hide_a_gap_says_that_it_is_too_short(plan):
    fleet = {"a": {"clients": 10, "dropout": 0.3}, "b": {"clients": 10, "dropout": 0.32}}
    brief, long = (plan(job(fleet, rounds, round={"clients": 2})) for rounds in (4, 200))
    assert (verdict(brief), verdict(long)) == (["too short", None, None], ["no gap", None, None])
    assert brief.finding.startswith("The run is too short to tell")


def test_causes_that_offset_each_other_are_both_named(plan):
    fleet = {"big": {"clients": 2, "rows": 400}, "small": {"clients": 8}}
    local = {"epochs": 1, "batch_size": 20, "lr": 1e-6}
    run = plan(job(fleet, 3, local=local, algorithm={"weighting": "equal"}))
    assert run.finding == (
        "No gap: every segment got its fair share. Causes offset each other. Segment big holds "
        "50.0% of the rows and got 50.0% of the model. The weighting cost it 30.0 points of share "
        "and unequal work gave it 30.0, for a loss of 0.0 in all."
    )


@settings(max_examples=12)
@given(
    seed=st.integers(0, 99),
    rows=st.sampled_from([20, 100, 400]),
    dropout=st.sampled_from([0, 0.1, 0.6]),
    weighting=st.sampled_from(["samples", "equal"]),
)
def test_a_findings_printed_figures_add_up(plan, seed, rows, dropout, weighting):
    worse = {"clients": 5, "rows": rows, "dropout": dropout, "availability": 0.1, "noise": 0.5}
    keys = {"algorithm": {"weighting": weighting}, "local": {"epochs": 1}, "seed": seed}
    rules = {"clients": 5, "over_select": 1.3, "deadline": 14}
    said = plan(job({"usual": {"clients": 15}, "worse": worse}, 60, round=rules, **keys)).finding
    sentence = said.split("Among the clients")[0]
    fair, got = map(float, re.search(r"holds (.*?)% of the rows and got (.*?)%", sentence).groups())
    parts = re.findall(r"(cost|gave) it (\d+\.\d)", sentence)
    total = sum(float(points) * (1 if verb == "gave" else -1) for verb, points in parts)
    assert total == pytest.approx(got - fair)
    assert "points of share" in sentence


def test_failures_are_a_cause_of_their_own_and_are_told_first(simulate):
    class Raises(raysim.Rule):
        def gradient(self, gradient, local):
            return gradient if not local.segment.any() else [][0]

    fleet = {"most": {"clients": 7}, "few": {"clients": 3}}
    run = simulate(job(fleet, 10), rules=[Raises()])
    assert run.finding.startswith("Of 100 updates, 30 failed with an error, all in segment few;")
    assert verdict(run) == ["gap", "few", "failures"]
    assert run.causes[["failures", "dropout"]].iloc[1].tolist() == pytest.approx([-0.3, 0])


def test_forty_segments_are_described_as_a_pattern(plan):
    fleet = {f"s{k}": {"clients": 5, "seconds_per_step": 20 if k % 4 else 1} for k in range(40)}
    run = plan(job(fleet, round={"clients": 20, "deadline": 30}))
    assert re.match(
        r"Of the 40 segments, 30 \(.*\) hold 75.0% of the rows and got 0.0%", run.finding
    )
    assert "Their median client is slower (20 s a step against 1)." in run.finding


def test_classes_have_shares_and_accuracies_and_starved_ones_are_named(simulate, plan):
    y = [np.array([0, 0, 0, 1] * 5), np.array([1, 2, 2, 2] * 5)]
    data = [(np.eye(3, dtype="float32")[each], each) for each in y]
    fleet = {"all": {"clients": 2, "dropout": {"by_label": [0, 0, 1]}}}
    keys = {"rounds": 60, "data": {"test_fraction": 0}, "local": {"steps": 1}, "segments": fleet}
    for run in (simulate(keys, data=data), plan(keys, data=data)):
        assert run.clients["dropout"].tolist() == [0, 0.75]
        first, second = run.clients["after_work"]
        assert run.labels["fair_share"].tolist() == [3 / 8, 2 / 8, 3 / 8]
        expected = [0.75 * first, 0.25, 0.75 * second]
        assert run.labels["effective_share"].tolist() == pytest.approx(expected)
        assert "Class 2 is starved: it holds 37.5% of the rows" in run.finding
    assert plan(job({"a": {"clients": 1}})).labels.empty


def test_every_evaluation_records_the_worst_clients_accuracy(simulate):
    long = simulate("phones", {"rounds": 20})
    assert long.rounds["worst_client_accuracy"].notna().equals(long.rounds["test_loss"].notna())
    for number, run in ((20, long), (10, simulate("phones", {"rounds": 10}))):
        rising, row = np.sort(run.clients["test_accuracy"]), long.rounds.iloc[number - 1]
        assert row["worst_client_accuracy"] == rising[0]
        assert row["worst_tenth_accuracy"] == pytest.approx(rising[:10].mean())
    assert long.labels["test_accuracy"][7:].max() < long.labels["test_accuracy"][:7].mean()


@given(trials=st.integers(1, 500), chance=st.floats(0.01, 0.99), along=st.floats(0, 0.99))
def test_the_tail_is_the_binomial_one_at_whole_counts(trials, chance, along):
    count = np.floor(along * trials * chance)
    found = at_most(*(np.array([x]) for x in (count / (trials * chance), trials, chance)))
    assert found[0] == pytest.approx(binom.cdf(count, trials, chance), rel=1e-6, abs=1e-200)


def test_the_example_that_the_page_works_by_hand():
    text = (ROOT / "docs/audit.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    run = names["run"]
    assert run.audit["influence"].tolist() == pytest.approx([3 / 4, 1 / 4, 0])
    assert run.causes[["deadline", "work"]].iloc[1].tolist() == pytest.approx([1 / 12, -1 / 12])
    assert " ".join(re.search(r'begins:\s"(.*?)"', text, re.DOTALL)[1].split()) in run.finding


def test_a_memory_that_is_never_refreshed_gets_no_all_clear(simulate):
    each = {"clients": 2, "seconds_per_step": [1, 100], "target": [0, 10]}
    once = {"deadline": {"from_round": {"1": 600, "2": 30}}}
    run = simulate(job({"a": each, "b": each}, round=once, algorithm={"name": "mifa"}))
    assert w(run) == pytest.approx(10, abs=0.01)
    assert run.summary["verdict"] == "not known"


def test_where_nothing_is_random_a_late_cut_off_is_no_luck(plan):
    fleet = {"all": {"clients": 10, "seconds_per_step": [1] * 7 + [100] * 3}}
    run = plan(job(fleet, round={"deadline": {"from_round": {"1": 600, "86": 30}}}))
    assert verdict(run) == ["gap", "slowest", "deadline"]


def test_a_selector_that_passes_over_some_clients_gets_no_all_clear(plan):
    class Choosy(raysim.Selector):
        def select(self, choice):
            return choice.best(choice.tickets * np.where(choice.eligible % 10 == 3, 0.9, 1))

    keys = job({"all": {"clients": 100}}, round={"clients": 10})
    brief, long = (plan(keys, {"rounds": rounds}, selector=Choosy()) for rounds in (100, 500))
    assert brief.summary["verdict"] == "too short"
    assert verdict(long) == ["gap", "left out", "selection"]


def test_dropout_that_all_share_takes_none_of_the_blame_for_failures(simulate):
    class Raises(raysim.Rule):
        def upload(self, update, local):
            return update if local.number % 4 == 0 or not local.segment.any() else [][0]

    fleet = {name: {"clients": 3, "dropout": 0.5} for name in "ab"}
    causes = simulate(job(fleet), rules=[Raises()]).causes.iloc[1]
    assert causes[["failures", "dropout"]].tolist() == pytest.approx([0.2 - 0.5, 0], abs=0.05)


def test_a_users_selector_gets_no_all_clear_from_two_turns_a_client(plan):
    class Even(raysim.Selector):
        def select(self, choice):
            return choice.best(choice.tickets)

    keys = job({"all": {"clients": 200}}, round={"clients": 20})
    runs = [plan(keys, {"rounds": rounds}, selector=Even()) for rounds in (20, 100)]
    assert [run.summary["verdict"] for run in runs] == ["too short", "no gap"]


def test_failures_of_a_few_small_clients_are_not_lost_among_interruptions(simulate, monkeypatch):
    class Raises(raysim.Rule):
        def upload(self, update, local):
            return [][0] if np.isin(local.clients, [2, 4, 9, 16]).any() else update

    restless = {"c": {"share": 0.5, "spell": 6, "burstiness": 0}}
    fleet = {"all": {"clients": 22, "seconds_per_step": 5, "gates": restless}}
    keys = job(fleet, 26, local={"steps": 1}, round={"interval": 60})
    run = simulate(keys, rules=[Raises()])
    assert verdict(run) == ["gap", "left out", "failures"]
    # Had they been lost in a way that has no test of its own, there would still be no all-clear.
    monkeypatch.setattr(invitations, "of_failures", invitations.of_arrivals)
    assert raysim.load(run.path).summary["verdict"] == "too short"


@pytest.mark.parametrize(("last", "expected"), [(0, "no gap"), (1, "too short")])
def test_a_trace_sets_clients_apart_only_if_their_spells_differ(plan, last, expected):
    spells = [f"all-{k},{last * (k == 39)},12" for k in range(40)]
    Path("t.csv").write_text("\n".join(["client,start,end", *spells]))
    fleet = {"all": {"clients": 40, "trace": {"path": "t.csv", "period": 20}}}
    run = plan(job(fleet, 12, round={"clients": 3}))
    assert (run.updates["outcome"] == "interrupted").any()
    assert run.summary["verdict"] == expected


def test_unequal_weights_are_not_lost_among_late_updates(plan):
    fleet = {"all": {"clients": 100, "rows": [100] * 97 + [220] * 3, "noise": 0.5}}
    keys = job(fleet, round={"clients": 8, "deadline": 5.5}, algorithm={"weighting": "equal"})
    assert verdict(plan(keys)) == ["gap", "largest", "weighting"]


@pytest.mark.parametrize(("target", "is_equal"), [(1, True), ([1] * 39 + [2], False)])
def test_losses_set_clients_apart_only_if_their_data_differs(simulate, target, is_equal):
    keys = job({"all": {"clients": 40, "target": target}}, 2)
    run = simulate(keys, {"round.clients": 3, "round.selection": "oort"})
    assert run._evidence.can_single_out != is_equal


def test_the_spells_of_gates_do_not_excuse_a_selectors_uneven_turns(plan):
    class Shuns(raysim.Selector):
        def select(self, choice):
            weights = np.where(choice.eligible % 14 == 3, 0.3, 1)
            return choice.drawn(weights, min(choice.places, len(choice.eligible)))

    fleet = {"all": {"clients": 300, "gates": {"c": {"share": 0.3, "spell": "20h"}}}}
    run = plan(job(fleet, round={"clients": 45, "interval": "1h"}), selector=Shuns())
    assert run.summary["verdict"] in ("gap", "too short")


def test_a_memory_that_overshoots_under_server_adam_gets_no_all_clear(simulate):
    fleet = {"few": {"clients": 4, "target": 1}, "most": {"clients": 36}}
    keys = {"local": {"steps": 1, "lr": 0.03}, "server": {"optimizer": "adam", "lr": 0.2}}
    run = simulate(job(fleet, 60, round={"clients": 2}, algorithm={"name": "mifa"}, **keys))
    assert run.summary["verdict"] == "not known"
    assert "leave out the effect of the adaptive server optimiser" in run.finding
