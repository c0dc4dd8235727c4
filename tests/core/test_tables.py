import csv
import io

import numpy as np
import pytest

from rl_entry.core.tables import aligned, csv_text


def test_numbers_go_to_the_right_and_text_to_the_left():
    rows = [["name", "mean", "note"], ["a", "-1,200.50", "fine"], ["longer", "-", None]]
    assert aligned(rows).split("\n") == [
        "name         mean  note",
        "a       -1,200.50  fine",
        "longer          -",
    ]
    assert aligned([]) == ""


def test_cells_are_shown_whole_and_as_they_are(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    long = "[bold]word[/nothing] :smile: " * 200 + "end"
    assert aligned([[long, "x"]]) == f"{long}  x"
    assert aligned([["a\nb\x1b[2J"]]) == r"a\nb\x1b[2J"


def test_wide_characters_take_two_columns():
    assert aligned([["倉庫", "a"], ["shop", "b"]]) == "倉庫  a\nshop  b"


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1", "-x"])
def test_a_formula_stays_text(text):
    assert list(csv.reader(io.StringIO(csv_text([[text, 1]]), newline=""))) == [[f"'{text}", "1"]]


def test_a_line_break_in_a_cell_starts_no_row():
    assert csv_text([["a\r=1", "b\n=1"]]) == '"a\r=1","b\n=1"\n'


def test_numbers_and_ordinary_text_are_unchanged():
    row = [-1, -0.5, np.float32(-2), "-1e-05", "+3", None, "a=b", "a,b"]
    assert csv_text([row, [1]]) == '-1,-0.5,-2.0,-1e-05,+3,,a=b,"a,b"\n1\n'
