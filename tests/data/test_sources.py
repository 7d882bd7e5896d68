import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from raysim import InputError
from raysim.data.load import load_data
from raysim.data.sources import digits, idx
from raysim.job.load import load_job
from tests.support import needs_fashion

IMAGES = np.arange(6 * 4 * 5, dtype="uint8").reshape(6, 4, 5)
LABELS = np.array([0, 1, 2, 0, 1, 2], "uint8")


def loaded(clients=2, segment=None, **data):
    segments = {"all": {"clients": clients, **(segment or {})}}
    return load_data(load_job({"rounds": 1, "data": data, "segments": segments}))[1:]


def write_idx(folder, zipped=True):
    folder.mkdir()
    for name, array in zip(idx.NAMES, [IMAGES, LABELS, IMAGES[:3], LABELS[:3]], strict=True):
        raw = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()
        (folder / (f"{name}.gz" if zipped else name)).write_bytes(
            gzip.compress(raw) if zipped else raw
        )
    return folder


def test_digits_are_64_values_from_0_to_1():
    data_summary, shards = loaded(source="digits")
    assert (data_summary.shape, data_summary.outputs) == ((64,), 10)
    assert data_summary.train_rows.sum() + data_summary.test_rows.sum() == 1797
    assert np.array_equal(digits.read().x * 16, load_digits().data)
    assert np.array_equal(digits.read().y, load_digits().target)
    assert (shards.train.x.min(), shards.train.x.max()) == (0, 1)


@needs_fashion
def test_fashion_mnist_is_read_from_debians_copy():
    data_summary, shards = loaded(1000, source="fashion-mnist")
    assert (data_summary.shape, set(data_summary.train_rows)) == ((1, 28, 28), {60})
    assert np.bincount(shards.test.y).tolist() == [1000] * 10
    assert shards.train.x.mean() / 255 == pytest.approx(0.2860, abs=1e-4)


@pytest.mark.parametrize("zipped", [True, False])
def test_idx_files_are_read_from_a_folder(tmp_path, zipped):
    dataset = idx.read("mnist", write_idx(tmp_path / "files", zipped))
    assert np.array_equal(dataset.x[:, 0], IMAGES)
    assert np.array_equal(dataset.test[1], LABELS[:3])


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda raw: raw[:-1], "does not hold the 6 values"),
        (lambda raw: raw + b"\0", "does not hold the 6 values"),
        (lambda raw: raw[:6], "cannot be read"),
        (lambda raw: gzip.compress(raw)[:-12], "cannot be read"),
        (lambda raw: b"<html>Not found</html>", "is not an IDX file"),
        (lambda raw: raw[:7] + b"\5" + raw[8:-1], "has 5 labels for the 6 images"),
    ],
)
def test_a_damaged_idx_file_is_named(tmp_path, damage, expected):
    file = write_idx(tmp_path / "files", zipped=False) / idx.NAMES[1]
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=f"{file.name}: {expected}"):
        loaded(source="mnist", path="files")


@pytest.fixture
def mirror(tmp_path, monkeypatch, serve):
    folder = write_idx(tmp_path / "served")
    monkeypatch.setitem(idx.MIRRORS, "mnist", serve(folder, [f"{n}.gz" for n in idx.NAMES]))
    monkeypatch.setattr(idx, "SYSTEM_FOLDER", tmp_path / "nothing")
    return folder


def test_a_download_is_checked_and_then_kept(mirror):
    assert np.array_equal(idx.read("mnist", None).y, LABELS)
    for file in mirror.iterdir():
        file.unlink()
    assert np.array_equal(idx.read("mnist", None).y, LABELS)


def test_a_download_with_the_wrong_checksum_is_not_used(mirror):
    (mirror / f"{idx.NAMES[0]}.gz").write_bytes(gzip.compress(b"other"))
    with pytest.raises(InputError, match=r"checksum is wrong.*data\.path"):
        idx.read("mnist", None)
    assert not list(Path("cache").rglob("*.gz"))


def test_integer_targets_are_labels_and_floats_are_a_regression():
    np.savez("labels.npz", x=np.ones((10, 3), "uint8"), y=np.arange(10) % 4)
    np.savez("values.npz", x=np.ones(10), y=np.ones((10, 2)))
    data_summary, shards = loaded(source="npz", path="labels.npz")
    assert (data_summary.task, data_summary.outputs, shards.train.x.dtype) == (
        "classification",
        4,
        "float32",
    )
    data_summary, _ = loaded(source="npz", path="values.npz")
    assert (data_summary.task, data_summary.outputs, data_summary.shape) == ("regression", 2, (1,))


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        ({"X": np.ones(4), "y": np.ones(4)}, "holds X, y. It must hold x and y"),
        ({"x": np.ones(4), "y": np.ones(3)}, "x has 4 rows and y has 3"),
        ({"x": np.array([1, np.nan]), "y": np.ones(2)}, r"x\[1\] is not finite"),
        ({"x": np.ones(2), "y": np.array([-1, 2])}, "one label a row, from 0"),
        ({"x": np.ones(2), "y": np.array([-1, 1])}, "make them 0 and 1"),
        ({"x": np.ones(2), "y": np.array(["a", "b"])}, "y must hold numbers"),
        ({"x": np.array([{}, {}]), "y": np.ones(2)}, "is not an .npz file of numbers"),
    ],
)
def test_bad_arrays_are_named(arrays, expected):
    np.savez("rows.npz", **arrays)
    with pytest.raises(InputError, match=expected):
        loaded(source="npz", path="rows.npz")


def test_synthetic_sizes_are_lognormal_plus_50():
    data_summary, _ = loaded(4000, source="synthetic", test_fraction=0)
    quartiles = np.log(np.percentile(data_summary.train_rows - 50, [25, 50, 75]))
    assert quartiles == pytest.approx([4 - 1.349, 4, 4 + 1.349], abs=0.12)


def test_synthetic_rows_have_the_papers_variances_and_a_linear_label():
    _, shards = loaded(3, {"rows": 8000}, source="synthetic", partition="iid")
    train, test = shards.rows("train", np.array([1])), shards.rows("test", np.array([2]))
    assert train.x.var(axis=0) == pytest.approx(np.arange(1, 61) ** -1.2, rel=0.08)
    assert len(test.y) == 2000
    assert LogisticRegression(C=100, max_iter=500).fit(train.x, train.y).score(test.x, test.y) > 0.9


@pytest.mark.parametrize("beta", [0, 2])
def test_beta_is_the_deviation_of_synthetic_clients_means(beta):
    _, shards = loaded(400, {"rows": 5}, source="synthetic", beta=beta)
    means = shards.rows("train", np.arange(400)).x.reshape(400, -1).mean(axis=1)
    assert means.std() == pytest.approx(np.sqrt(beta**2 + 1 / 60), rel=0.12)


def test_a_synthetic_shard_is_the_same_whoever_it_is_made_with():
    _, shards = loaded(5, {"rows": 20}, source="synthetic")
    alone, together = shards.rows("train", np.array([3])), shards.rows("train", np.arange(5))
    assert np.array_equal(alone.x, together.x[60:80])


def test_shifting_synthetic_rows_keeps_their_labels():
    plain, shifted = (
        loaded(2, {"rows": 9, **keys}, source="synthetic")[1].rows("train", np.array([1]))
        for keys in ({}, {"shift": 3})
    )
    assert np.allclose(shifted.x, plain.x + 3, atol=1e-6)
    assert np.array_equal(shifted.y, plain.y)
