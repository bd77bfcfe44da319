import pytest

from tests.parsers.chrome.traces import host, kernel, kineto, launch, parsed


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    """One chain of spans through every layer, which ends in a kernel."""
    events = [
        host("ProfilerStep#1", 0, 100, "user_annotation"),
        host("net.py(3): forward", 5, 90, "python_function"),
        host("nn.Module: Net_0", 10, 80, "python_function"),
        host("aten::cat", 20, 50.004, args={"Input Dims": [[1000, 1000]] * 20}),
        launch(30, 1),
        kernel("cat_kernel", 120, 7, 1),
    ]
    return parsed(tmp_path_factory.mktemp("tracing"), kineto(events, distributedInfo={"rank": 2}))


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
