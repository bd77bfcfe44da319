import tempfile

import numpy as np
import pytest

import msprof_py
from msprof_py import recorder
from msprof_py.recorder.onnx_runtime import OnnxRuntimeSession
from tests.support import rows

FEED = {"x": np.ones((64, 64), np.float32)}


def test_only_the_armed_run_shows_its_nodes(tmp_path, model_file):
    session = OnnxRuntimeSession(model_file, providers=["CPUExecutionProvider"])
    with recorder.profile(tmp_path / "run", shapes=True):
        for number in range(3):
            if number == 1:
                session.trace_next_run()
            with recorder.record_function(f"run {number}"):
                assert np.allclose(session.run(None, FEED), 1 / 64)
    assert rows(
        msprof_py.parse(tmp_path / "run"),
        """SELECT s.name, p.name, json_extract(s.attributes, '$.op_type'), s.shape, s.layer_sequence_index
           FROM spans s LEFT JOIN spans p ON p.id = s.parent_id WHERE s.kind = 'backend' ORDER BY s.start_ns""",
    ) == [("product", "run 1", "MatMul", "[[64, 64], [64, 64]]", 0), ("scores", "run 1", "Softmax", "[[64, 64]]", 1)]


def test_it_is_armed_again_disarms_on_failure_and_leaves_no_file(tmp_path, model_file, ended, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.chdir(tmp_path / "scratch")
    session = OnnxRuntimeSession(model_file.read_bytes())
    session.trace_next_run()
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})
    session.run(None, FEED)
    assert not ended
    for _ in range(2):
        session.trace_next_run()
        session.trace_next_run()
        session.run(None, FEED)
        session.run(None, FEED)
    assert [scope.name for scope in ended] == ["product", "scores"] * 2
    assert not list((tmp_path / "scratch").iterdir())


def test_an_armed_run_is_not_sampled_away(tmp_path, model_file):
    session = OnnxRuntimeSession(model_file)
    with recorder.profile(tmp_path / "run", sample_rate=1e-9):
        session.trace_next_run()
        session.run(None, FEED)
    found = rows(msprof_py.parse(tmp_path / "run"), "SELECT name, sample_rate FROM spans")
    assert found == [("product", None), ("scores", None)]
