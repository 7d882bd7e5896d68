from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from raysim import InputError
from raysim.data.load import load_data
from raysim.job.load import load_job
from tests import support

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 6, 4, 3), np.uint8)
JOB = {
    "rounds": 2,
    "data": {"source": "images", "path": "pets"},
    "segments": {"all": {"clients": 2}},
}


def save(name, image, **options):
    path = Path("pets", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


def rows(**keys):
    """Each training image, by its label."""
    job = JOB | {
        "data": JOB["data"] | {"test_fraction": 0.0} | keys,
        "segments": {"all": {"clients": 1}},
    }
    own = load_data(load_job(job))[2].train
    return {int(y): x[""] for x, y in own.x.rows(np.arange(len(own.y)), 0)}


def test_a_folder_gives_the_results_of_its_pixels_as_arrays(simulate, on_ray):
    for at, image in enumerate(PIXELS):
        save(f"{'cat' if at < 5 else 'dog'}/{at}.{'PNG' if at % 2 else 'bmp'}", image)
    for junk in ("cat/._0.png", "cat/Thumbs.db", "README.txt"):
        Path("pets", junk).write_text("not an image")
    run = on_ray(JOB)
    arrays = PIXELS.transpose(0, 3, 1, 2).astype("f") / 255, np.arange(12) >= 5
    expected = simulate(JOB, hosts=2, data=arrays)
    assert (
        support.weights(run)["output.weight"].tolist()
        == support.weights(expected)["output.weight"].tolist()
    )
    assert run.labels["name"].tolist() == ["cat", "dog"]


def test_images_are_read_as_they_look():
    grey, turned = PIXELS[0, ..., 0], Image.Exif()
    turned[0x0112] = 6  # The camera was held on its side.
    save("0/grey.png", grey)
    save("1/deep.png", grey.astype(np.uint16) * 257)
    save("2/alpha.png", Image.fromarray(PIXELS[1]).convert("RGBA"))
    save("3/turned.png", np.rot90(PIXELS[2]), exif=turned)
    found = rows()
    for label, expected in enumerate([np.dstack([grey] * 3)] * 2 + [PIXELS[1], PIXELS[2]]):
        np.testing.assert_allclose(found[label], expected.transpose(2, 0, 1) / 255, atol=1e-6)


def test_other_sizes_are_refused_until_a_shape_is_given():
    save("cat/a.png", np.full((6, 4), 51, np.uint8))
    save("dog/b.png", np.full((9, 9), 102, np.uint8))
    with pytest.raises(InputError, match=r"b\.png: is 9 × 9.* set data\.shape = \[1, 6, 4\]"):
        rows()
    np.testing.assert_allclose(rows(shape=[3, 2, 5])[1], np.full((3, 2, 5), 0.4))


def test_a_damaged_image_is_named_before_the_run():
    save("cat/a.png", PIXELS[0])
    save("dog/b.png", PIXELS[1])
    Path("pets/dog/b.png").write_bytes(Path("pets/dog/b.png").read_bytes()[:60])
    with pytest.raises(InputError, match=r"b\.png: cannot be read as an image"):
        rows()


def test_folders_can_name_the_test_set_and_the_clients():
    for at, place in enumerate(["train/bo/cat", "train/bo/dog", "train/ann/dog", "val/bo/cat"]):
        save(f"{place}/{at}.png", PIXELS[at])
    summary = load_data(load_job(JOB, {"data.folders": "client/class"}))[1]
    assert (summary.names, summary.classes) == (["ann", "bo"], ["cat", "dog"])
    assert (summary.train_rows.tolist(), summary.test_rows.tolist()) == ([1, 2], [0, 1])
