"""The CSV reader, against what was written."""

import csv
import io
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msprof_py.parsers.ascend_output import sheet_cells
from msprof_py.parsers.ascend_output.sheets import read_blocks
from msprof_py.store.writer import Writer
from msprof_py.vocabulary.errors import ProfileError

HEADER = "Size(KB),Allocation Time(us),Name"
NOT_DATA = {"empty": "\n", "blank": ", ,\n", "header": f"{HEADER}\n", "total": "Total,1,\n", "cut": "1,2\n"}


def read(path):
    out, found = Writer(lambda *_: None, {}), []
    for block in read_blocks(path, "allocations", out):
        found += zip(block.integers("Size"), block.nanoseconds("Allocation Time"), block.texts("Name"), strict=True)
    return found, sum(note.amount for note in out.finish())


names = st.text(',"\n xé', max_size=6).map("a{}b".format)
data_rows = st.tuples(st.integers(0, 99), st.integers(0, 2**62 - 2**10), names)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(data_rows | data_rows | st.sampled_from(list(NOT_DATA)), max_size=25),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.integers(50, 200),
)
def test_rows_come_back_exactly_wherever_the_pieces_end(tmp_path_factory, written, newline, encoding, piece):
    text = io.StringIO()
    for row in written:
        if isinstance(row, str):
            text.write(NOT_DATA[row])
        else:
            csv.writer(text, lineterminator="\n").writerow([row[0], f"{row[1] // 1000}.{row[1] % 1000:03}\t", row[2]])
    path = tmp_path_factory.getbasetemp() / "pieces.csv"
    path.write_text(f"{HEADER}\n{text.getvalue()}", encoding, newline=newline)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sheet_cells, "LONGEST_LINE", piece)
        assert read(path) == ([row for row in written if not isinstance(row, str)], written.count("cut"))


@pytest.mark.parametrize(
    ("cell", "nanoseconds"),
    [
        ("1767225600005122.9", 1767225600005122900),
        ("1767225600005122", 1767225600005122000),
        ("1767225600005122.99851", 1767225600005122999),
        ("1.767225600005122998E+15", 1767225600005122998),
        (' "1767225600005122.998"', 1767225600005122998),
        (" N/A ", -1),
    ],
)
def test_times_are_exact_however_they_are_spelled(tmp_path, cell, nanoseconds):
    (tmp_path / "a.csv").write_text(f"{HEADER}\n1,{cell},a\n1,,b\n1,0.5,c")
    assert [row[1] for row in read(tmp_path / "a.csv")[0]] == [nanoseconds, -1, 500]


@pytest.mark.parametrize("filling", ["x", "1,", '"' + "a" * 99 + '\n",'], ids=["one cell", "cells", "lines"])
def test_a_long_row_is_refused_before_it_is_held_in_memory(tmp_path, filling):
    (tmp_path / "a.csv").write_text(f"{HEADER}\n1,2,a\n{filling * (2**25 // len(filling))}")
    tracemalloc.start()
    with pytest.raises(ProfileError, match=r"a\.csv, line \d+: is longer than the limit of 1,048,576 characters"):
        read(tmp_path / "a.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26


def test_utf16_without_its_mark_is_told_so(tmp_path):
    (tmp_path / "a.csv").write_text(f"{HEADER}\n1,2,a\n", "utf-16-le")
    with pytest.raises(ProfileError, match="is not text in UTF-8, or in UTF-16 with a byte order mark"):
        read(tmp_path / "a.csv")
