import csv
import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from msprof_py.exporters.official_csv import sheet

words = st.text('ab ,"\n算', max_size=5).map("x".__add__)
records = st.tuples(st.integers(-(2**62), 2**62), st.integers(-(10**12), 10**12), words, st.booleans())


@given(st.lists(records, min_size=1, max_size=40))
def test_cells_read_back_as_python_would_print_them(tmp_path_factory, planted):
    whole, thousandths, texts, missing = (np.array(column) for column in zip(*planted, strict=True))
    columns = {
        "a": sheet.integers(whole, missing),
        "b": sheet.microseconds(thousandths),
        "c": sheet.decimals(thousandths / 1000 + 0.0001, missing),
        "d": sheet.choices(([str(text)] for text in texts), np.arange(len(texts))),
    }
    path = tmp_path_factory.mktemp("sheet") / "a.csv"
    sheet.write_sheet(path, sheet.Sheet(len(planted), columns))
    with path.open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file))[1:] == [
            ["N/A" if gone else str(a), f"{b / 1000:.3f}", "N/A" if gone else f"{b / 1000:.3f}", text]
            for a, b, text, gone in planted
        ]


def test_one_long_name_does_not_widen_every_row(tmp_path):
    names, chosen = ["short", "x" * 100_000 + ',"'], (np.arange(60_000) % 30_000 == 7).astype(int)
    columns = {"n": sheet.integers(np.arange(len(chosen))), "name": sheet.choices(([name] for name in names), chosen)}
    tracemalloc.start()
    sheet.write_sheet(tmp_path / "a.csv", sheet.Sheet(len(chosen), columns))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * 2**20
    with (tmp_path / "a.csv").open(newline="") as file:
        assert list(csv.reader(file))[1:] == [[str(row), names[name]] for row, name in enumerate(chosen)]
