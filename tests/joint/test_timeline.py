"""When rounds start and end, and who is heard, against arithmetic."""

from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raysim
from raysim.job.load import load_joint
from raysim.job.schema.joint import SegmentKeys
from raysim.job.schema.segment import Segment
from raysim.joint.batches import Batches
from raysim.joint.results.tables import CAUSES
from tests.joint.federation import UNRELIABLE, job, outcomes, plan, train


def online(site, *spells):
    Path(f"{site}.csv").write_text(
        "client,start,end\n" + "".join(f"{site},{a},{b}\n" for a, b in spells)
    )
    return {f"sites.{site}.trace": {"path": f"{site}.csv", "period": 100}}


def test_a_round_is_the_slowest_site_and_then_the_label_site():
    # A batch is 16 people × 3 outputs × 4 bytes = 1,536 bits, which 0.001536 Mbit/s move in 1 s.
    changes = {
        "training.batch_size": 16,
        "sites.lab.seconds_per_row": 0.25,
        "sites.lab.bandwidth": 0.001536,
        "sites.lab.latency": 0.5,
        "sites.clinic.seconds_per_step": 2,
        "sites.clinic.upload_bandwidth": 0.001536,
        # Its 5 inputs give 5 × 5 + 5 × 3 weights, each 6 operations for each of 16 people.
        "sites.scan.flops_per_second": 40 * 6 * 16 / 3,
    }
    run = plan(job(rounds=2), changes)
    assert run.attendance["seconds"].tolist() == [4 + 2 * 1.5, 7 + 2 + 2, 3] * 2
    assert run.rounds["end"].tolist() == [11, 22]
    assert run.sites["bytes_sent"].tolist() == [2 * 192, 4 * 192, 2 * 192]


@pytest.mark.parametrize(("absent", "steps"), [("zeros", [0, 3, 3]), ("skip", [0, 0, 0])])
def test_a_site_is_late_past_the_deadline_and_not_at_it(absent, steps):
    changes = {"sites.lab.seconds_per_step": 2.001, "sites.scan.seconds_per_step": 2}
    run = plan(job(rounds=3, round={"deadline": 2, "absent": absent}), changes)
    assert (outcomes(run, "lab"), outcomes(run, "scan")) == (["late"] * 3, ["complete"] * 3)
    assert run.rounds["end"].tolist() == [3, 6, 9]
    assert run.sites["steps"].tolist() == steps
    assert run.sites["people_missed"].tolist() == [0 if each else 32 for each in steps]
    assert run.sites["bytes_received"].tolist() == [0, 32 * 12, 32 * 12 if steps[2] else 0]
    assert ("nobody trained, in 3 of the 3 rounds" in run.finding) == (absent == "skip")


def test_a_gate_keeps_a_site_out_or_interrupts_it():
    run = plan(job(rounds=4), online("lab", (0, 2.5), (6, 50)))
    assert outcomes(run, "lab") == ["complete", "interrupted", "gate_closed", "complete"]
    assert run.rounds["start"].tolist() == [0, 2, 4, 6]
    assert run.finding.startswith(
        "Site lab took part in 2 of 4 rounds: it had a gate closed in 1 and was interrupted by a "
        "gate in 1. Zeros stood in"
    )
    assert run.finding.endswith("what the absences cost is not known.")


@pytest.mark.parametrize(("site", "absent"), [("clinic", "zeros"), ("lab", "wait")])
def test_no_round_starts_while_a_needed_site_is_away(site, absent):
    run = plan(job(rounds=3, round={"absent": absent}), online(site, (0, 2.5), (10, 50)))
    assert run.rounds["start"].tolist() == [0, 2, 10]
    assert run.rounds["waited"].tolist() == [0, 0, 6]
    assert run.rounds["trained"].tolist() == [True, False, True]
    assert outcomes(run, site) == ["complete", "interrupted", "complete"]
    assert run.sites.query("held_up > 0")[["site", "held_up"]].to_numpy().tolist() == [[site, 1]]


def test_a_label_site_that_never_comes_ends_the_run_with_the_reason():
    run = train(job(compare=["pooled"]), {"sites.clinic.availability": 0})
    assert (run.status, len(run.rounds), run.finding) == ("finished", 0, "No round was run.")
    assert "the need for the label site" in run.info["ended_early"]
    assert "sites.clinic.availability is 0" in run.info["ended_early"]


def test_interval_and_duration_space_and_end_the_rounds():
    run = plan(job(duration=25, round={"interval": 10}))
    assert run.rounds["start"].tolist() == [0, 10, 20]


def test_time_passes_even_if_the_label_site_is_instant_and_alone():
    away = online("lab", (2, 50)) | {"sites.scan.availability": 0}
    run = plan(job(rounds=3), away | {"sites.clinic.seconds_per_step": 0})
    assert outcomes(run, "lab") == ["gate_closed", "gate_closed", "complete"]


@pytest.mark.slow
def test_a_site_has_the_gates_of_a_segment_with_its_name_and_keys():
    keys = {"gates": {"online": {"share": 0.5, "spell": 20}}, "seconds_per_step": 0}
    timing = {"rounds": 40, "seed": 3, "round": {"interval": 10}}
    run = plan(job(**timing), {f"sites.lab.{key}": keys[key] for key in keys})
    segments = {"other": {"clients": 1}, "lab": {"clients": 1} | keys}
    with mock.patch("raysim.report.page.write_report"):
        usual = raysim.plan(
            timing | {"data": {"source": "quadratic"}, "segments": segments, "local": {"steps": 1}},
            progress=False,
        )
    heard = run.attendance.query("site == 'lab' and outcome == 'complete'")["round"].tolist()
    assert heard == usual.updates.query("segment == 'lab'")["round"].tolist()
    assert 5 < len(heard) < 35


def test_a_sites_keys_are_typed_as_a_segments():
    def form(field):
        return field.annotation, field.metadata, field.default

    for key, field in SegmentKeys.model_fields.items():
        assert form(field) == form(Segment.model_fields[key]), key


def test_a_plan_has_the_tables_of_the_run_but_for_its_scores():
    run, planned = train(job(), UNRELIABLE), plan(job(), UNRELIABLE)
    for table in ("rounds", "attendance", "sites"):
        ours, theirs = getattr(planned, table), getattr(run, table)
        scores = [name for name in ours if "loss" in name or "accuracy" in name or "cost" in name]
        pd.testing.assert_frame_equal(ours.drop(columns=scores), theirs.drop(columns=scores))
        assert ours[scores].isna().all(axis=None)
    assert not (planned.path / "models").exists()


def test_with_no_actors_the_wall_clock_waits_for_all_the_simulated_time():
    changes = UNRELIABLE | online("clinic", (3, 90)) | {"clock": "wall", "time_scale": 0.5}
    with mock.patch("raysim.joint.clock.time") as time:
        run = train(job(), changes)
    waited = sum(call.args[0] for call in time.sleep.call_args_list)
    assert waited == pytest.approx(0.5 * run.rounds["end"].max())
    assert "makes no site late" in run.info["notes"][0]


MACHINES = st.fixed_dictionaries(
    {
        "availability": st.sampled_from([0.5, 1]),
        "dropout": st.sampled_from([0, 0.3]),
        "noise": st.sampled_from([0, 1]),
        "gates": st.sampled_from([{}, {"online": {"share": 0.7, "spell": 5}}]),
    }
)


@settings(max_examples=8)
@given(
    st.fixed_dictionaries(dict.fromkeys(("lab", "clinic", "scan"), MACHINES)),
    st.sampled_from(["zeros", "stale", "skip", "wait"]),
    st.sampled_from([None, 1, {"percentile": 50}]),
    st.integers(0, 99),
)
def test_every_round_of_every_site_is_accounted_for(machines, absent, deadline, seed):
    changes = {f"sites.{site}.{key}": own[key] for site, own in machines.items() for key in own}
    run = plan(job(seed=seed, round={"absent": absent, "deadline": deadline}), changes)
    rounds, sites = run.rounds, run.sites.set_index("site")
    assert (sites[["heard", *CAUSES]].sum(axis=1) == 12).all()
    assert (rounds["start"] - rounds["waited"]).tolist() == pytest.approx([0, *rounds["end"][:-1]])
    assert sites["bytes_sent"].sum() == sites["bytes_received"].sum()
    for site, own in machines.items():
        row, is_needed = sites.loc[site], site == "clinic" or absent == "wait"
        possible = {
            "gate_closed": own["gates"] and not is_needed,
            "unavailable": own["availability"] < 1 and not is_needed,
            "interrupted": own["gates"],
            "dropped": own["dropout"],
            "late": own["noise"] and deadline and site != "clinic",
            "held_up": is_needed and (own["gates"] or own["availability"] < 1),
        }
        assert [cause for cause in possible if row[cause] and not possible[cause]] == []
        assert row["steps"] <= min(row["heard"], rounds["trained"].sum())


def test_each_epoch_has_everyone_once_in_a_new_order():
    batches = Batches(load_joint(job()), 30)
    epochs = [[batches.of(number).tolist() for number in range(at, at + 3)] for at in (4, 1)]
    for epoch in epochs:
        assert [*map(len, epoch)] == [12, 12, 6]
        assert sorted(place for batch in epoch for place in batch) == [*range(30)]
    assert epochs[0] != epochs[1]
