import tarfile
from pathlib import Path

import numpy as np
import pytest

from raysim import InputError
from raysim.data.load import load_data
from raysim.data.sources import cifar
from raysim.job.load import load_job

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 3072), "uint8")
LABELS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 3, 4]
FOLDER = Path("home/cifar-10-batches-bin")
ARCHIVE = Path("packed/cifar-10-binary.tar.gz")


@pytest.fixture(autouse=True)
def _files(_work_in_a_scratch_folder):
    FOLDER.mkdir(parents=True)
    records = [bytes([label]) + row.tobytes() for label, row in zip(LABELS, PIXELS, strict=True)]
    for at, name in enumerate([f"data_batch_{n}.bin" for n in "12345"] + ["test_batch.bin"]):
        (FOLDER / name).write_bytes(b"".join(records[2 * at : 2 * at + 2]))
    pack()


def pack():
    ARCHIVE.parent.mkdir(exist_ok=True)
    with tarfile.open(ARCHIVE, "w:gz") as archive:
        archive.add(FOLDER, FOLDER.name)


@pytest.mark.parametrize("path", [FOLDER, FOLDER.parent, ARCHIVE, ARCHIVE.parent])
def test_a_record_is_a_label_and_three_planes_of_rows(path):
    dataset = cifar.read(path)
    assert (dataset.y.tolist(), dataset.test[1].tolist()) == (LABELS[:10], LABELS[10:])
    assert dataset.x[7, 2, 5, 9] == PIXELS[7, 2 * 1024 + 5 * 32 + 9]
    assert np.array_equal(dataset.test[0].reshape(2, -1), PIXELS[10:])


def test_a_job_gets_all_ten_classes_and_hears_of_missing_images():
    data, fleet = {"source": "cifar10", "path": "home"}, {"all": {"clients": 2}}
    _, data_summary, _ = load_data(load_job({"rounds": 1, "data": data, "segments": fleet}))
    assert (data_summary.shape, data_summary.outputs, data_summary.classes[3]) == (
        (3, 32, 32),
        10,
        "cat",
    )
    assert "data_batch_1.bin holds 2 images" in data_summary.notes[0]


@pytest.mark.parametrize("path", [FOLDER, ARCHIVE])
@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda raw: raw[:-1], "6,145 bytes are not"),
        (lambda raw: b"", "0 bytes are not"),
        (lambda raw: raw[:3073] + b"\x0a" + raw[3074:], "image 2 has the label 10"),
    ],
)
def test_a_damaged_file_is_named(path, damage, expected):
    file = FOLDER / "data_batch_3.bin"
    file.write_bytes(damage(file.read_bytes()))
    pack()
    with pytest.raises(InputError, match=f"data_batch_3.bin: .*{expected}"):
        cifar.read(path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda raw: raw[:20_000],
        lambda raw: b"",
        lambda raw: b"<html>Not found</html>",
        lambda raw: raw[:9000] + bytes([raw[9000] ^ 1]) + raw[9001:],
    ],
)
def test_a_damaged_archive_is_named(damage):
    ARCHIVE.write_bytes(damage(ARCHIVE.read_bytes()))
    with pytest.raises(InputError, match=r"tar\.gz: is not a whole tar archive"):
        cifar.read(ARCHIVE)


@pytest.mark.parametrize("path", [FOLDER, ARCHIVE])
def test_a_missing_file_and_the_pickled_version_are_told_apart(path):
    (FOLDER / "test_batch.bin").unlink()
    pack()
    with pytest.raises(InputError, match=r"holds no test_batch\.bin"):
        cifar.read(path)
    for file in list(FOLDER.iterdir()):
        file.rename(file.with_suffix(""))
    pack()
    with pytest.raises(InputError, match="python version"):
        cifar.read(path)


def test_an_archive_that_unpacks_past_the_limit_is_refused():
    member = tarfile.TarInfo("data_batch_1.bin")
    member.size = 2**31
    Path("huge.tar").write_bytes(member.tobuf())
    with pytest.raises(InputError, match="limit of 1 GiB"):
        cifar.read(Path("huge.tar"))


def test_a_download_is_used_only_with_the_right_checksum(serve, monkeypatch):
    monkeypatch.setattr(cifar, "MIRROR", serve(ARCHIVE.parent, [ARCHIVE.name]))
    whole = ARCHIVE.read_bytes()
    ARCHIVE.write_bytes(whole[:-1])
    with pytest.raises(InputError, match=r"checksum is wrong.*data\.path"):
        cifar.read(None)
    ARCHIVE.write_bytes(whole)
    assert cifar.read(None).y.tolist() == LABELS[:10]
    ARCHIVE.unlink()
    assert cifar.read(None).y.tolist() == LABELS[:10]
