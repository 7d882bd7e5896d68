"""A text file gives back what was saved in it, or is refused."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from raysim.tabular.text import read_text
from raysim.util.errors import InputError

NOT_CONTENT = "\0\r\x1a\ufeff"
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r"])


def texts(encoding):
    return st.text(st.characters(codec=encoding, exclude_characters=NOT_CONTENT) | st.just("\n"))


def read(raw):
    Path("file").write_bytes(raw)
    return read_text(Path("file"), 2**30)


@pytest.mark.parametrize(
    ("bom", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
@given(text=texts("utf-8"), line_end=LINE_ENDS)
@example(text="", line_end="\n")
@example(text="€5", line_end="\n")
@example(text="名前,年齢\n太郎,😀\n", line_end="\r\n")
@example(text="# coding: latin-1\nx = 'é'", line_end="\n")
def test_unicode_round_trips(bom, encoding, text, line_end):
    assert read((bom + text.replace("\n", line_end)).encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@given(first=st.sampled_from('a1#["'), text=texts("utf-8"), line_end=LINE_ENDS)
def test_utf_16_that_begins_with_ascii_needs_no_bom(encoding, first, text, line_end):
    assert read((first + text.replace("\n", line_end)).encode(encoding)) == first + text


@given(text=texts("cp1252"), line_end=LINE_ENDS)
@example(text="é\n", line_end="\n")
def test_windows_1252_round_trips_unless_it_is_also_utf_8(text, line_end):
    raw = f"a{text}".replace("\n", line_end).encode("cp1252")
    assume(raw.isascii() or "\ufffd" in raw.decode(errors="replace"))
    assert read(raw) == f"a{text}"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("place", [0, 400_001, 1_000_000])
def test_one_accent_in_a_large_file_is_kept(encoding, place):
    rows = "1234,0.25\n" * 100_000
    text = rows[:place] + "€" + rows[place:]
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize(
    "raw",
    [
        pytest.param(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", id="image"),
        pytest.param(np.arange(1, 99, dtype="<i4").tobytes(), id="integers"),
        pytest.param(bytes(64), id="zeros"),
        pytest.param("名前、年齢".encode("shift-jis"), id="another code page"),
        pytest.param("名前,年齢".encode("utf-16")[:-1], id="UTF-16 cut short"),
        pytest.param("名前".encode("utf-16")[:-1], id="UTF-16 cut short, with no ASCII"),
    ],
)
def test_what_is_not_text_is_refused(raw):
    with pytest.raises(InputError, match=r"file: is not a text file\. Save it as UTF-8\."):
        read(raw)
