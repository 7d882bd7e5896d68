"""The benchmark's arithmetic, on figures worked by hand."""

from dataclasses import replace

import pytest

from benchmarks.figures import Trial, against_floors, disagreements, tables


def trial(contestant, repeat=0, seconds=1.0, accuracy=0.7):
    return Trial("mlp", contestant, repeat, [9, 5, seconds], [], 3, accuracy, 100, 0)


def test_warm_up_and_evaluated_rounds_are_not_timed():
    run = Trial("mlp", "raysim", 0, [9, 5, 0.1, 7, 0.1, 0.4], [4], 4, 0.7, 100, 0)
    assert run.round_ms == pytest.approx(200)


def test_ratios_are_taken_within_each_repeat():
    seconds = {"raysim": [1, 2, 4], "pfl": [10, 4, 12], "pooled": [0.5, 0.5, 0.5]}
    trials = [trial(name, *each) for name in seconds for each in enumerate(seconds[name])]
    text = tables(trials)
    assert "| mlp | 3.00 (2.00 to 10.00) |" in text
    assert "| mlp | 4.00 (2.00 to 8.00) |" in text


def test_a_floor_is_held_against_the_median_ratio():
    seconds = {"raysim": [1, 2, 4], "pfl": [10, 4, 12], "flower": [99, 99, 99]}
    trials = [trial(name, *each) for name in seconds for each in enumerate(seconds[name])]
    assert "| mlp | 3.00 (2.00 to 10.00) | 2.5 | yes |" in against_floors(trials, {"mlp": 2.5})
    assert "| mlp | 3.00 (2.00 to 10.00) | 4 | no |" in against_floors(trials, {"mlp": 4})


def test_a_contestant_that_skips_a_workload_leaves_its_cell_empty():
    both = [trial("raysim"), trial("flower", seconds=3), trial("pfl", seconds=2)]
    trials = both + [replace(each, workload="lstm") for each in both[::2]]
    assert "| lstm |  | 2.00 (2.00 to 2.00) |" in tables(trials)


def test_the_widest_gap_in_accuracy_is_held_to_the_tolerance():
    accuracies = {"raysim": 0.70, "flower": 0.72, "pfl": 0.68, "pooled": None}
    trials = [trial(name, accuracy=each) for name, each in accuracies.items()]
    assert disagreements(trials, 0.05) == []
    assert len(disagreements(trials, 0.03)) == 1


def test_agreeing_at_chance_does_not_pass():
    assert disagreements([trial("raysim", accuracy=0.1), trial("pfl", accuracy=0.1)], 0.05)
