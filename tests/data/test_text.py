import os
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from raysim import InputError
from raysim.data.load import load_data
from raysim.data.text import rows as text
from raysim.job.load import load_job
from tests.support import shared_file

PLAY = 'Zoë:\nI can\'t say "no"...\nNot -- yet.\n\nOld Cook: The café is shut.\n\nZoë:\nThen: go.\n'


def loaded(content=None, segments=None, **data):
    if content is not None:
        Path("play.txt").write_bytes(content.encode() if isinstance(content, str) else content)
    data = {"source": "text", "path": "play.txt"} | data
    return load_data(load_job({"rounds": 1, "data": data, "segments": segments or {}}))


def spelt(content=None, **data):
    """For each client, its training and its test rows, as sorted tuples of words."""
    _, data_summary, shards = loaded(content, **data)
    words = np.array(["", "?", *data_summary.classes[2:]], object)

    def rows(part, client):
        own = shards.rows(part, np.array([client])).copied()
        return sorted(map(tuple, words[np.column_stack([own.x, own.y])]))

    return {
        name: (rows("train", at), rows("test", at)) for at, name in enumerate(data_summary.names)
    }


def test_a_row_is_a_speakers_own_context_and_the_end_is_held_out():
    assert spelt(
        "A:\nOne two,\n\nB: two one\n\nA:\nthree one\n", context=2, test_fraction=0.25
    ) == {
        "A": (
            [("", "one", "two"), ("one", "two", ","), ("two", ",", "three")],
            [(",", "three", "one")],
        ),
        "B": ([("", "two", "one")], []),
    }


@given(
    speeches=st.lists(
        st.tuples(st.sampled_from("ABC"), st.text("abcdef", max_size=12)), min_size=1
    ),
    context=st.integers(1, 6),
    vocabulary=st.integers(3, 9),
    fraction=st.sampled_from([0, 0.2, 0.5, 0.9]),
)
def test_rows_match_a_plain_loop(speeches, context, vocabulary, fraction):
    said = {name: "".join(line for who, line in speeches if who == name) for name in "ABC"}
    ends = {
        name: len(line) - max(0, min(int((len(line) - 1) * fraction + 0.5), len(line) - 2))
        for name, line in said.items()
    }
    counts = Counter("".join(line[: ends[name]] for name, line in said.items()))
    known = sorted(counts, key=lambda word: (-counts[word], word))[: vocabulary - 2]
    expected = {}
    for name, line in said.items():
        padded = [""] * context + [word if word in known else "?" for word in line]
        parts = [], []
        for at in range(1, len(line)):
            if line[at] in known:
                parts[at >= ends[name]].append(tuple(padded[at : at + context + 1]))
        if parts[0]:
            expected[name] = tuple(map(sorted, parts))
    assume(expected)
    content = "\n\n".join(f"{name}:\n{' '.join(line)}" for name, line in speeches)
    assert (
        spelt(content, context=context, vocabulary=vocabulary, test_fraction=fraction) == expected
    )


def test_a_word_seen_only_in_test_text_is_unknown_and_never_a_label():
    _, data_summary, shards = loaded("A: a b a b new b\n\nMute:\n", context=1, test_fraction=0.4)
    assert data_summary.classes == ["<padding>", "<unknown>", "a", "b"]
    assert (shards.test.x.tolist(), shards.test.y.tolist()) == ([[1]], [3])
    assert "1 of 2." in data_summary.notes[0]
    assert "0 of 3 for training, and 1 of 2 for testing" in data_summary.notes[1]


def test_words_keep_their_apostrophes_and_vowel_signs():
    assert set(loaded("A: Don't 'go' नमस्ते", test_fraction=0)[1].classes[2:]) == {
        "don't",
        "'",
        "go",
        "नमस्ते",
    }


def test_characters_keep_their_case_and_line_ends():
    rows = spelt("A: Hi\n\nA:\nh", tokens="characters", context=1, test_fraction=0)
    assert rows == {"A": ([("\n", "h"), ("H", "i"), ("i", "\n")], [])}


@pytest.mark.parametrize(
    "saved",
    [
        PLAY.encode("utf-8-sig"),
        PLAY.encode("utf-16"),
        PLAY.replace("'", "\u2019").replace("\n", "\r\n").encode("cp1252"),
        PLAY.replace("\n", " \t\n  ").replace("Old ", "Old  ").replace(" is", "\xa0is"),
        PLAY.replace('"no"', "\u201cno\u201d").replace("...", "\u2026").replace("--", "\u2014"),
        unicodedata.normalize("NFD", PLAY),
        "\n\n" + PLAY.replace("\n\n", "\n\n\n\n").replace("Cook:", "Cook :").rstrip(),
        "A PLAY\n\nin one act\n" + PLAY + "\n[They leave.]\n",
    ],
)
def test_text_as_people_save_it_gives_the_same_rows(saved):
    assert spelt(saved, tokens="characters") == spelt(PLAY, tokens="characters")


def test_a_speaker_runs_on_through_the_files_in_natural_order():
    Path("act10.txt").write_text("A: three")
    Path("act2.txt").write_text("Title\n\nA: one two")
    rows = spelt(path="act*.txt", context=2, test_fraction=0)
    assert rows["A"][0] == [("", "one", "two"), ("one", "two", "three")]
    assert "1, the first at line 1 of act2.txt" in loaded(path=".")[1].notes[0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "names no speaker"),
        ("Plain prose.\n\nMore of it.", "names no speaker"),
        ("A: one two\n\nand then, he said: three", "line 3: .* names no speaker"),
        ("A: one two\nB: three four", "line 2: .* no blank line"),
        ("A: one\ntwo\nB: three\nB: four", "line 4: .* no blank line"),
        ("A:\none\nB:\ntwo\n\nB:\nthree", "line 3: .* no blank line"),
        ("A: one two\n\n[late] B: three [laughs]\n\n(a) b (c)", "line 5: .* names no speaker"),
        ("A: one\n\nB:", "no speaker has the two words"),
        (b"\x89PNG\0\0\x81", "is not a text file"),
    ],
)
def test_unclear_text_is_refused(content, expected):
    with pytest.raises(InputError, match=rf"play\.txt: {expected}"):
        loaded(content)


def test_text_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(text, "MAX_VALUES", 50)
    with pytest.raises(InputError, match=r"Lower data\.context to 10"):
        loaded("A: a b c d e")
    os.truncate("play.txt", 2**27 + 1)
    with pytest.raises(InputError, match="limit of 128 MiB"):
        loaded()


def test_tokens_cannot_be_shifted():
    with pytest.raises(InputError, match=r"segments\.all\.shift: .* tokens"):
        loaded(PLAY, {"all": {"shift": 1}})


def test_every_character_of_shakespeare_is_accounted_for():
    path = shared_file("shakespeare/input.txt")
    said = {}
    for block in path.read_text().split("\n\n"):
        head, *lines = (" ".join(line.split()) for line in block.strip().split("\n"))
        said.setdefault(head[:-1], []).extend(lines)
    rows = {name: len("\n".join(lines)) - 1 for name, lines in said.items() if lines}
    _, data_summary, _ = loaded(path=str(path), tokens="characters", context=2, test_fraction=0)
    assert dict(zip(data_summary.names, data_summary.train_rows, strict=True)) == rows
