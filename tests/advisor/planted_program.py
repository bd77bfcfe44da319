"""A torch_npu training loop, run on paper: the host queues kernels, and one stream runs them in turn.

Each fault is a switch, so the step time that mending it wins is known without any replay.
"""

import json
from contextlib import contextmanager

from msprof_py.parsers.ascend.enums import ACL
from msprof_py.synthetic.dump import COMPUTE_STREAM, Dump, Op, times
from msprof_py.synthetic.records import EPOCH_NS, HOST_TICK_NS
from tests.made_up.framework import FrameworkWriter

US, STEPS, LAYERS, PARAMETERS = 1000, 5, 8, 12
ANCHOR_TICKS = 60_480_000_000_000
ADAM = ("mul_", "lerp_", "addcmul_", "sqrt", "div", "addcdiv_")


class Program:
    def __init__(self, fault=None):
        self.fault, self.dump, self.framework = fault, Dump(), FrameworkWriter()
        self.device_free, self.step_ends = 0, []
        self.dump.thread = 4000  # the main thread, on which collections are recorded
        for step in range(STEPS):
            with self.span(f"ProfilerStep#{step + 1}", is_annotation=True):
                self.step(step)
            self.step_ends.append(max(self.now, self.device_free))

    @property
    def step_ns(self):
        return sorted(later - earlier for earlier, later in zip(self.step_ends, self.step_ends[1:], strict=False))[1]

    def write(self, folder, environment=None):
        self.dump.write(folder / "PROF_000001_planted")
        self.framework.write(folder, 0, anchor_ticks=ANCHOR_TICKS, anchor_ns=EPOCH_NS)
        (folder / "profiler_metadata.json").write_text(json.dumps({"ENV_VARIABLES": environment or {}}))
        return folder

    def step(self, step):
        with self.span("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", is_annotation=True):
            self.work(3000 if self.fault == "data_loader" else 2)
        if self.fault == "garbage_collection":
            began = self.now
            self.work(3000)
            self.framework.collection(self.stamp(began), self.stamp(self.now))
        if self.fault == "host_pause" and step == 2:
            self.work(300_000)
        if self.fault == "blocking_copies":
            with self.span("aten::copy_"):
                self.synchronize()
                self.call("aclrtMemcpy", 2500)
        for _ in range(LAYERS):
            if self.fault == "allocator":
                self.call("aclrtFree", 700)
            with self.span("aten::mm"):
                self.work(800 if self.fault == "launch_bound" else 200)
                if self.fault == "operator_compiling":
                    self.call("aclopCompileAndExecute", 900)
                self.kernel("MatMul", 400)
            if self.fault == "host_sync":
                with self.span("aten::item"):
                    self.synchronize()
        with self.span("Optimizer.step#AdamW.step", is_annotation=True):
            self.update()
        with self.span("aten::item"):
            self.synchronize()

    def update(self):
        if self.fault != "unfused_optimizer":
            with self.span("npu::npu_apply_adam_w"):
                self.work(PARAMETERS * 60)
                self.kernel("ApplyAdamW", PARAMETERS * 3 * 5)
            return
        for name in ADAM * PARAMETERS:
            with self.span(f"aten::{name}"):
                self.work(60)
                self.kernel(name, 5)

    @property
    def now(self):
        return int(self.dump.host_ns[0])

    def stamp(self, time):
        return ANCHOR_TICKS + time // HOST_TICK_NS

    def work(self, microseconds):
        self.dump.host_ns = self.dump.host_ns + microseconds * US

    @contextmanager
    def span(self, name, **details):
        began = self.now
        self.work(1)
        yield
        self.work(1)
        self.framework.operator(name, self.dump.thread, self.stamp(began), self.stamp(self.now), **details)

    def call(self, name, microseconds):
        with self.dump.call(ACL, name):
            self.work(microseconds)

    def kernel(self, name, microseconds):
        op = Op(name)
        task = self.dump.launch(op, COMPUTE_STREAM)
        start = max(self.now + 5 * US, self.device_free + US) // 20 * 20
        self.device_free = start + microseconds * US
        self.dump.execute(task, op, start, self.device_free)

    def synchronize(self):
        with self.dump.call(ACL, "aclrtSynchronizeStream"):
            self.dump.host_ns = times(max(self.now, self.device_free + 5 * US))
