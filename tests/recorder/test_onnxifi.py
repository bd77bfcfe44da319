import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import msprof_py
from msprof_py import recorder
from msprof_py.recorder import onnxifi_abi as abi
from msprof_py.recorder.onnxifi import OnnxifiError, OnnxifiGraph
from tests.support import rows

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


class Library:
    def __init__(self, folder, *flags, **settings):
        self.path = folder / "libfake.so"
        source = Path(__file__).with_name("fake_onnxifi.c")
        subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", self.path], check=True)
        self._loaded = ctypes.CDLL(str(self.path))
        for name, value in settings.items():
            ctypes.c_int.in_dll(self._loaded, name).value = value

    def counts(self):
        return [ctypes.c_int.in_dll(self._loaded, name).value for name in ("handles", "traces", "releases")]


def three_runs_with_the_second_armed(library):
    x = np.arange(6, dtype=np.float32).reshape(2, 3).T  # not contiguous
    with OnnxifiGraph(library.path, b"double") as graph:
        for number in range(3):
            y = np.zeros((3, 2), np.float32)
            if number == 1:
                graph.trace_next_run()
            with recorder.record_function(f"run {number}"):
                graph.run({"x": x}, {"y": y})
            assert (y == 2 * x).all()


@pytest.mark.skipif(ctypes.sizeof(ctypes.c_void_p) != 8, reason="the figures are for 64 bits")
def test_structs_have_the_layout_that_a_compiler_gives_foxis_header():
    def layout(struct):
        return [getattr(struct, name).offset for name, _ in struct._fields_], ctypes.sizeof(struct)

    assert layout(abi.TraceEvent) == ([0, 33, 40, 48, 56], 64)
    assert layout(abi.TraceEventList) == ([0, 8], 16)
    assert layout(abi.Fence) == ([0, 8, 16], 24)
    assert layout(abi.Tensor) == ([0, 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 88], 96)


@pytest.mark.parametrize("skew_s", [0, -86_400, 5])
def test_the_armed_runs_events_lie_under_its_scope(tmp_path, skew_s, caplog):
    library = Library(tmp_path, skew_s=skew_s)
    with recorder.profile(tmp_path / "run"):
        three_runs_with_the_second_armed(library)
    assert rows(
        msprof_py.parse(tmp_path / "run"),
        """SELECT s.name, s.duration_ns, p.name, c.name FROM spans s LEFT JOIN spans p ON p.id = s.parent_id
           LEFT JOIN span_causes k ON k.id = s.id LEFT JOIN spans c ON c.id = k.cause_id
           WHERE s.layer = 'library' ORDER BY s.layer_sequence_index""",
    ) == [
        ("conv", 500_000, "run 1", None),
        ("copy", 500_000, None, "run 1"),
        ("im2col", 200_000, "conv", None),
        ("a name that is longer than thirt", 100_000, "run 1", None),
        ("mark", 0, "run 1", None),
    ]
    assert library.counts() == [0, 1, 1]
    assert "1 of the backend's trace events have no partner" in caplog.text


@pytest.mark.parametrize(
    ("flags", "settings", "events", "missing"),
    [
        ([], {"has_run": 0}, 0, "onnxSetIOAndRunGraphFunction"),
        ([], {"has_release": 0}, 5, "onnxReleaseTraceEventsFunction"),
        (["-DNO_EXTENSIONS"], {}, 0, "onnxSetIOAndRunGraphFunction"),
    ],
)
def test_runs_work_without_either_extension(tmp_path, ended, caplog, flags, settings, events, missing):
    library = Library(tmp_path, *flags, **settings)
    three_runs_with_the_second_armed(library)
    assert sum(scope.kind == "backend" for scope in ended) == events
    assert library.counts() == [0, bool(events), 0]
    assert f"has no {missing}" in caplog.text


def test_a_failed_run_releases_its_trace_and_disarms(tmp_path):
    library, x = Library(tmp_path, fails=1), np.ones((1, 1), np.float32)
    with OnnxifiGraph(library.path, b"double") as graph:
        graph.trace_next_run()
        for _ in range(2):
            with pytest.raises(OnnxifiError, match="onnxWaitEvent failed with status 0x0406"):
                graph.run({"x": x}, {"y": x.copy()})
    assert library.counts() == [0, 1, 1]


def test_misuse_is_explained_and_leaks_nothing(tmp_path):
    library = Library(tmp_path)
    with pytest.raises(OnnxifiError, match="onnxInitGraph failed"):
        OnnxifiGraph(library.path, b"other")
    with pytest.raises(OnnxifiError, match="no backend 1"):
        OnnxifiGraph(library.path, b"double", backend_index=1)
    with OnnxifiGraph(library.path, b"double") as graph, pytest.raises(TypeError, match="y: an output must be writ"):
        graph.run({}, {"y": b"read only"})
    with pytest.raises(OnnxifiError, match="closed"):
        graph.run({}, {})
    assert library.counts() == [0, 0, 0]
