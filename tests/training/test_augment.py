import numpy as np
import torch

from raysim.training.augment import augmented
from raysim.util.draws import Draws
from tests.support import weights


def test_every_image_is_a_shift_of_up_to_an_eighth_and_half_are_flipped():
    image = torch.rand(3, 16, 16)
    padded = torch.nn.functional.pad(image, (2, 2, 2, 2))
    crops = [padded[:, a : a + 16, b : b + 16] for a in range(5) for b in range(5)]
    possible = torch.stack(crops + [crop.flip(2) for crop in crops])
    made = augmented(image.expand(1, 1000, -1, -1, -1), Draws(0).bits(np.arange(1000))[None])[0]
    matches = (made[:, None] == possible).flatten(2).all(2)
    assert (matches.sum(1) == 1).all()
    assert matches.sum(0).min() >= 5
    assert 450 < matches[:, 25:].sum() < 550


def test_it_follows_the_seed_in_a_stack_or_alone_and_spares_the_test_rows(simulate):
    rng = np.random.default_rng(0)
    data = rng.random((60, 1, 8, 8)), rng.integers(0, 3, 60)
    job = {"rounds": 2, "local": {"batch_size": 5}, "segments": {"all": {"clients": 4}}}
    on = {"data.augment": True}
    plain, stacked, looped = (
        weights(simulate(job, changes, data=data))["output.weight"]
        for changes in ({}, on, on | {"local.trainer": "loop"})
    )
    np.testing.assert_allclose(stacked, looped, atol=1e-6)
    assert np.abs(stacked - plain).max() > 1e-3
    still = {"local.lr": 1e-12}
    losses = [simulate(job, still | each, data=data).summary["test_loss"] for each in ({}, on)]
    assert losses[0] == losses[1]
