import pytest

from msprof_py import recorder


@pytest.fixture(autouse=True)
def clean_recorder():
    yield
    recorder.clear_callbacks()
    recorder.set_enabled(True)
    recorder.set_default_node_id(None)


@pytest.fixture
def ended():
    """The scopes that have ended."""
    scopes = []
    recorder.add_callback(end=lambda scope, _: scopes.append(scope), needs_ids=True)
    return scopes


@pytest.fixture
def model_file(tmp_path):
    """y = softmax(x @ x), for a 64 by 64 x."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [64, 64]) for name in "xy")
    nodes = [
        onnx.helper.make_node("MatMul", ["x", "x"], ["square"], name="product"),
        onnx.helper.make_node("Softmax", ["square"], ["y"], name="scores"),
    ]
    graph, opset = onnx.helper.make_graph(nodes, "model", [x], [y]), onnx.helper.make_opsetid("", 17)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"
