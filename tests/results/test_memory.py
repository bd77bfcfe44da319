import msprof_py
from msprof_py.results.memory import Holder
from msprof_py.store.schema import resources
from tests.support import plant_steps, plant_tasks, planted_database


def plant(out):
    plant_tasks(out, "compute", [(0, 200)])
    plant_steps(out, [(0, 99), (100, 200)])
    out.write(resources.memory, device_id=0, kind="allocated", time_ns=[10, 50, 60, 150], bytes=[500, 900, 900, 700])
    out.write(resources.memory, device_id=0, kind="reserved", time_ns=10, bytes=2000)
    out.write(resources.memory, device_id=-1, kind="resident", time_ns=20, bytes=5)
    blocks = {"start_ns": [5, 20, 50, 30, 51], "end_ns": [50, None, 120, 55, None], "bytes": [77, 100, 400, 50, 9]}
    out.write(
        resources.allocations, device_id=0, owner=["freed", "aten::add", "aten::mm", "aten::add", "late"], **blocks
    )
    out.write(resources.allocations, device_id=0, start_ns=1, bytes=800, owner="Conv2D", kind="GE allocated")


def test_the_peak_and_what_held_it(tmp_path):
    ours = planted_database(tmp_path / "planted.db", plant)
    summary = msprof_py.summary(ours)
    device, host = summary.jobs[0].detail.memory
    assert (device.kind, device.bytes, device.time_ns, device.index_id) == ("allocated", 900, 50, 1)
    assert device.holders == [Holder("aten::mm", 1, 400), Holder("aten::add", 2, 150)] and device.untraced_bytes == 350
    assert device.peaks == {"reserved": 2000, "allocated": 900}
    assert (host.device_id, host.kind, host.holders, host.untraced_bytes) == (-1, "resident", [], None)
    assert "Peak memory on device 0: 900 B (allocated), 40 ns into the capture, in step 1" in str(summary)

    [later] = msprof_py.summary(ours, steps=2, top=1).jobs[0].detail.memory
    assert (later.bytes, later.index_id, later.holders, later.untraced_bytes) == (
        700,
        2,
        [Holder("aten::add", 1, 100)],
        591,
    )
