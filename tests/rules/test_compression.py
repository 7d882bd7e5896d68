"""Quantization and top-k: what arrives, its bytes, and who then makes the deadline."""

import io
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import raysim
from raysim.job.load import load_job
from raysim.rules.uploads.compression import Compress, CompressWithFeedback
from tests.rules.test_every_rule import JOB, flat
from tests.support import quadratic, w


def sent(updates, clients=None, number=1, left_out=None, **keys):
    updates = torch.tensor(np.array(updates), dtype=torch.float32)
    clients = np.arange(len(updates)) if clients is None else np.array(clients)
    local = SimpleNamespace(
        number=number,
        clients=clients,
        parameters=raysim.Parameters({"w": updates.shape[1:]}),
        measured={},
        state={"left out": left_out},
    )
    rule = (Compress if left_out is None else CompressWithFeedback)(**keys)
    return rule.upload(updates, local).numpy()


def packed(numbers, width):
    return np.packbits(np.asarray(numbers)[:, None] >> np.arange(width) & 1).tobytes()


def unpacked(stream, count, width):
    raw = np.frombuffer(stream.read(math.ceil(count * width / 8)), np.uint8)
    return np.unpackbits(raw)[: count * width].reshape(count, width) @ (1 << np.arange(width))


def encode(original, arrived, kept, bits):
    """The encoding that docs/compression.md gives."""
    size, width = len(original), math.ceil(math.log2(len(original)))
    places = np.sort(np.argsort(-np.abs(original))[:kept])
    mask = np.isin(np.arange(size), places).astype(int)
    message = (
        b"" if kept == size else packed(places, width) if kept * width < size else packed(mask, 1)
    )
    if not bits:
        return message + arrived[places].tobytes()
    levels = []
    for block in np.split(places, range(1024, kept, 1024)):
        low, high = original[block].min(), original[block].max()
        message += np.float32([low, high]).tobytes()
        levels += [*np.rint((arrived[block] - low) / ((high - low) or 1) * (2**bits - 1))]
    return message + packed(np.array(levels, int), bits)


def decode(message, size, kept, bits):
    stream, width, values = io.BytesIO(message), math.ceil(math.log2(size)), np.zeros(size)
    if kept == size:
        places = np.arange(size)
    elif kept * width < size:
        places = unpacked(stream, kept, width)
    else:
        places = np.flatnonzero(unpacked(stream, size, 1))
    if bits:
        scales = np.frombuffer(stream.read(8 * math.ceil(kept / 1024)), np.float32).reshape(-1, 2)
        low, high = scales[np.arange(kept) // 1024].T
        values[places] = low + (high - low) * unpacked(stream, kept, bits) / (2**bits - 1)
    else:
        values[places] = np.frombuffer(stream.read(), np.float32)
    return values


@given(
    size=st.integers(2, 5000),
    bits=st.none() | st.integers(1, 16),
    percent=st.sampled_from([1, 7, 50, 100]),
)
def test_what_arrives_goes_through_a_real_encoding_of_the_bytes_counted(size, bits, percent):
    keys, kept = {"bits": bits, "top_k": percent / 100}, -(-percent * size // 100)
    original = np.random.default_rng(size).standard_normal(size, np.float32)
    arrived = sent([original], **keys)[0]
    message = encode(original, arrived, kept, bits)
    assert len(message) == Compress(**keys).upload_bytes(size, 4)
    np.testing.assert_allclose(decode(message, size, kept, bits), arrived, atol=2e-6)


@pytest.mark.parametrize("bits", [1, 2, 8])
def test_quantization_has_no_bias(bits):
    original = np.random.default_rng(0).standard_normal(50)
    arrived, gap = sent([original] * 4000, bits=bits), np.ptp(original) / (2**bits - 1)
    assert len(np.unique(arrived)) <= 2**bits
    assert np.abs(arrived - original).max() <= gap * 1.001
    assert np.abs(arrived.mean(axis=0) - original).max() < 4 * gap / 2 / 4000**0.5


def test_rounding_goes_by_the_client_and_the_round():
    original = np.random.default_rng(0).standard_normal(99)
    both = sent([original] * 2, [3, 7], bits=2)
    assert np.array_equal(both[1], sent([original], [7], bits=2)[0])
    assert not np.array_equal(both[1], both[0])
    assert not np.array_equal(both[1], sent([original], [7], number=2, bits=2)[0])


def test_equal_values_arrive_as_they_are():
    assert sent([[0, 0, 0], [2, 2, 2]], bits=3).tolist() == [[0, 0, 0], [2, 2, 2]]


def test_top_k_sends_later_what_it_left_out():
    left_out = torch.zeros(1, 4)
    rounds = [sent([[3, -4, 1, 0]], left_out=left_out, top_k=0.25)[0].tolist() for _ in range(3)]
    assert rounds == [[0, -4, 0, 0], [6, 0, 0, 0], [0, -8, 0, 0]]
    assert left_out.tolist() == [[3, 0, 3, 0]]


def test_keeping_everything_is_fedavg(simulate):
    run, plain = simulate(JOB, {"compression.top_k": 1}), simulate(JOB)
    np.testing.assert_allclose(flat(run), flat(plain), atol=1e-6)
    assert run.rounds["bytes_up"].equals(plain.rounds["bytes_up"])
    assert run.audit["compression_error"].tolist() == [0, 0]


LINKED = {
    "rounds": 1,
    "data": {"source": "digits"},
    "local": {"steps": 1},
    "segments": {"all": {"clients": 2, "upload_bandwidth": 0.008}},  # 1,000 bytes a second
}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 650 * 4),
        ({"compression.bits": 8}, 650 + 8),
        ({"compression.bits": 1}, 82 + 8),
        ({"compression.top_k": 0.02}, 17 + 13 * 4),  # 13 indices of 10 bits
        ({"compression.top_k": 0.5}, 82 + 325 * 4),  # a bit for each value
        ({"compression": {"top_k": 0.02, "bits": 4}}, 17 + 7 + 8),
        ({"compression.bits": 8, "algorithm.name": "scaffold"}, 658 + 650 * 4),
    ],
)
def test_the_bytes_are_counted_and_set_the_upload_time(plan, changes, expected):
    rounds = plan(LINKED, changes).rounds
    assert rounds["bytes_up"][0] == 2 * expected
    assert rounds["end"][0] == pytest.approx(1 + expected / 1000)


def test_a_slow_link_makes_the_deadline_that_it_used_to_miss(plan):
    before, after = (
        plan("uplink", {"compression.bits": bits}).audit.set_index("segment").loc["rural"]
        for bits in (None, 8)
    )
    assert before["influence"] < before["fair_share"] / 3
    assert after["influence"] == pytest.approx(after["fair_share"], abs=0.03)


def test_an_update_that_is_not_finite_still_fails(simulate):
    segments = {"sound": {"clients": 1, "target": 2.0}, "wild": {"clients": 1, "target": 1e308}}
    run = simulate(quadratic(segments, compression={"top_k": 1, "bits": 4}))
    assert (run.updates["outcome"].tolist(), w(run)) == (["complete", "failed"], 2)


def test_fedbuff_takes_compression_that_keeps_no_state(simulate):
    changes = {"algorithm": {"name": "fedbuff", "buffer": 3}, "round": {"clients": 5}}
    with pytest.raises(raysim.InputError, match="error_feedback = false"):
        load_job(JOB, changes | {"compression.top_k": 0.5})
    run = simulate(JOB, changes | {"compression": {"top_k": 0.5, "error_feedback": False}})
    assert run.audit["compression_error"].between(0.01, 0.71).all()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"bits": 0}, "at least 1"),
        ({"bits": 32}, "at most 16"),
        ({"top_k": 10}, "at most 1,"),
        ({"bits": 8, "error_feedback": True}, "applies only to top_k"),
    ],
)
def test_bad_keys_are_refused(keys, said):
    with pytest.raises(raysim.InputError, match=said):
        load_job(JOB | {"compression": keys})
