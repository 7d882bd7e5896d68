"""Small made-up files, in the current folder, for the examples that name the reader's own."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from safetensors.numpy import save_file

from raysim.data.sources.idx import NAMES
from tests.support import ROOT

NET = """
from torch import nn

def Net(width):
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))

def focal(output, y):
    loss = nn.functional.cross_entropy(output, y, reduction="none")
    return (1 - (-loss).exp()) ** 2 * loss

def mae(output, y):
    return (output.argmax(1) - y).abs().float()
"""
SITES = """
import numpy as np

def load(client, name, folder):
    x = np.random.default_rng(client).normal(size=(30, 3))
    return x, (x[:, 0] > 0).astype(int)
"""
COMPLETION = """
id_column = "patient"
sites = { clinic.path = "clinic.csv", laboratory.path = "laboratory.parquet" }
"""


def furnish(page):
    luck = np.random.default_rng(0)
    for make in (_code, _plays, _tables, _hearts, _images, _devices, _reviews, _pets):
        make(luck)
    if page == "docs/vertical.md":
        Path("job.toml").write_text(COMPLETION)
    if page == "docs/log-sources.md":
        shutil.copytree(ROOT / "tests/logs/fixtures/flower/message", "federation")
        shutil.copytree(ROOT / "tests/logs/fixtures/nvflare/scatter", "workspace")
        Path("sites.csv").write_text("client,rows\nsteady,9\nuneven,9\nslow,9\nfailing,9\n")
    if page == "docs/logs.md":
        rows = ["iteration,device,status", "1,a,OK", "1,b,TIMEOUT", "2,a,OK", "2,b,OK"]
        Path("events").mkdir()
        Path("events/1.csv").write_text("\n".join(rows))
        Path("devices.csv").write_text("device,rows\na,10\nb,20\nc,30\n")


def _code(luck):
    Path("net.py").write_text(NET)
    Path("sites.py").write_text(SITES)
    shapes = {"0.weight": (64, 64), "0.bias": 64, "2.weight": (10, 64), "2.bias": 10}
    weights = {name: luck.normal(0, 0.1, shape).astype("f4") for name, shape in shapes.items()}
    save_file(weights, "start.safetensors")


def _plays(luck):
    words = ["the", "wind", "has", "turned", "we", "leave", "at", "dawn"]
    speeches = [f"Sailor {name}:\n{' '.join(luck.choice(words, 40))}\n" for name in "ABCDEFGHIJKL"]
    Path("plays.txt").write_text("\n".join(speeches))


def _tables(luck):
    age, number = luck.uniform(20, 80, 60).round(1), np.arange(60)
    patients = {
        "patient_id": number,
        "hospital": np.repeat(["north", "south"], 30),
        "age": np.where(number % 9, age, np.nan),
        "blood_group": luck.choice(["A", "B", "O"], 60),
        "outcome": np.where(age > 50, "ill", "well"),
    }
    pd.DataFrame(patients).to_csv("patients.csv", index=False)
    people = pd.DataFrame({"patient": number, "age": age})
    people.assign(target=patients["outcome"])[:40].to_csv("clinic.csv", index=False)
    people.assign(glucose=age / 10 + luck.normal(size=60))[20:].to_parquet("laboratory.parquet")


def _hearts(luck):
    Path("FOLDER").mkdir()
    for hospital in ("cleveland", "hungarian", "switzerland", "va"):
        rows = pd.DataFrame(luck.integers(0, 3, (9, 14))).astype(str)
        rows.iloc[0, [4, 11]] = "?"
        rows.to_csv(f"FOLDER/processed.{hospital}.data", header=False, index=False)


def _images(luck):
    Path("images").mkdir()
    for name in NAMES:
        is_images = "images" in name
        values = luck.integers(0, 256, (100, 28, 28)) if is_images else np.arange(100) % 10
        header = struct.pack(f">{1 + values.ndim}I", 0x800 + values.ndim, *values.shape)
        Path("images", name).write_bytes(header + values.astype(np.uint8).tobytes())


def _reviews(luck):
    moods = luck.choice(["glad", "sad"], 12)
    reviews = {"author": ["a", "b"] * 6, "review": [f"It made me {each}." for each in moods]}
    pd.DataFrame(reviews | {"mood": moods}).to_csv("reviews.csv", index=False)


def _pets(luck):
    for number, kind in enumerate(["cat", "dog"] * 6):
        Path("pets", kind).mkdir(parents=True, exist_ok=True)
        Image.fromarray(luck.integers(0, 256, (8, 9, 3), np.uint8)).save(
            f"pets/{kind}/{number}.png"
        )


def _devices(luck):
    opening = [f"2020-01-01 00:00:00\t{on}" for on in ("battery_charged_on", "screen_lock", "wifi")]
    log = "\n".join([*opening, "2020-01-02 00:00:00\tscreen_unlock"])
    Path("state_traces.json").write_text(json.dumps({"0": {"messages": log}}))
    Path("client_device_capacity").write_text("computation,communication\n30,5000\n60,2000\n")
