"""Planted jobs for the report, and ways to read a page with and without a browser."""

import base64
import gzip
import json
import re

from tests.cluster.traces import EPOCH_US, kernel

SLOW_RANK, SLOW_STEP = 2, 5
HOSTILE = (
    '</script><script>window.ran = 1</script><img src="data:," onerror="window.ran = 1">$$x$$ @tip {{ 7 * 7 }}<!-- '
)
LONG_NAME = "void at::native::" + "wrapper<at::native::functor, " * 40 + "needle" + ">" * 40 + "(float*)"


def write_job(folder, *, world=4, steps=range(1, 7), names=("gemm",)):
    """A step computes for 1,000 us, or 1,500 us on the slow rank, and then all-reduces for 100 us.

    In the slow step the kernels take six times as long. Each rank holds 10 GB, but the last 70 GB.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for rank in range(world):
        events, time = [], EPOCH_US
        for step in steps:
            scale = 6 if step == SLOW_STEP else 1
            own, longest = scale * (1500 if rank == SLOW_RANK else 1000), scale * 1500
            group = {"Collective name": "allreduce", "Process Group Name": "0", "In msg nelems": 64, "dtype": "Float"}
            work = [(name, at * own / len(names), own / len(names), {}) for at, name in enumerate(names)]
            events.append(_on_host("user_annotation", f"ProfilerStep#{step}", time, longest + 120))
            events.append(_on_host("cpu_op", "aten::mm", time + 1, 8))
            for at, (name, start, length, args) in enumerate(
                [*work, ("ncclAllReduce", own, longest - own + 100, group)]
            ):
                link = {"correlation": len(events)}
                events.append(_on_host("cuda_runtime", "cudaLaunchKernel", time + 2 + at, 0.5, link))
                events.append(kernel(name, time + 10 + start, length, args | link))
            time += longest + 120
        held = (70 if rank == world - 1 else 10) * 10**9
        memory = {"Device Type": 1, "Device Id": 0, "Addr": 1, "Bytes": held, "Total Allocated": held}
        events.append({"ph": "i", "name": "[memory]", "pid": 1, "tid": 1, "ts": EPOCH_US + 5, "args": memory})
        header = {"schemaVersion": 1, "distributedInfo": {"rank": rank, "world_size": world}}
        (folder / f"trace{rank}.json").write_text(json.dumps({**header, "traceEvents": events}))
    return folder


def _on_host(category, name, start, length, args=None):
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 1,
        "tid": 1,
        "ts": start,
        "dur": length,
        "args": args or {},
    }


def sections(path):
    return re.findall(r'<section id="([^"]+)"', path.read_text())


def section(path, name):
    return re.search(rf'<section id="{name}".*?</section>', path.read_text(), re.S)[0]


def views(path, name):
    """The marks of each view of a section's chart, as rows, by the view's name."""
    text = section(path, name)
    packed = (json.loads(gzip.decompress(base64.b64decode(view))) for view in re.findall('data-packed="(.*?)"', text))
    marks = (
        [dict(zip(v["marks"], row, strict=True)) for row in zip(*v["marks"].values(), strict=True)] for v in packed
    )
    return dict(zip(re.findall("<option.*?>(.*?)</option>", text), marks, strict=True))


def scenes(path):
    """For each step of the timeline, by its name: the bars of each track, as (name, start, length, count, busy)."""
    text, found = section(path, "timeline"), {}
    for name, packed in zip(
        re.findall("<option.*?>(.*?)</option>", text), re.findall('data-packed="(.*?)"', text), strict=True
    ):
        found[name] = {
            key: [
                (drawing["names"][name][0], *figures)
                for lane in drawing.get("lanes", ())
                for name, *figures in zip(
                    *(lane[column] for column in ("name", "start", "length", "count", "busy")), strict=True
                )
            ]
            for key, drawing in json.loads(gzip.decompress(base64.b64decode(packed))).items()
        }
    return found
