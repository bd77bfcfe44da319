"""A transformer's training loop on a GPU, run on paper. A fault is a function that is called at one place in it."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier

STEPS, LAYERS, RANKS = 6, 8, 4
MATMUL = "aten::mm", "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNN"


class Program:
    """Times are microseconds. `place` is `start`, `layer`, `end`, or `once` for the end of one step."""

    def __init__(self, place=None, fault=None, rank=0, meet=None):
        """`meet` takes this rank's arrival at a collective, and gives the last rank's."""
        self.rank, self.meet = rank, meet
        self.now, self.device_free, self.events, self.chance = 0.0, 0.0, [], random.Random(1)
        self.faults, self.launches = {place: fault}, 0
        for step in range(STEPS):
            with self.span(f"ProfilerStep#{step}", "user_annotation"):
                self.step(step)
        self.mean_step_ns = 1000 * self.now / STEPS

    def write(self, path):
        about = {"distributedInfo": {"backend": "nccl", "rank": self.rank, "world_size": RANKS}} if self.meet else {}
        path.write_text(json.dumps({"schemaVersion": 1, **about, "traceEvents": self.events}))
        return path

    def step(self, step):
        self.at("start")
        for _ in range(LAYERS):
            self.operator("aten::rms_norm", "rms_norm_kernel", 80)
            self.operator(*MATMUL, 750)
            self.operator("aten::_flash_attention_forward", "flash_fwd_kernel", 700)
            self.at("layer")
            for _ in range(3):
                self.operator(*MATMUL, 900)
        if self.meet:
            self.all_reduce()
        self.item()
        self.at("end")
        if step == 3:
            self.at("once")

    def at(self, place):
        if place in self.faults:
            self.faults[place](self)

    def work(self, time):
        self.now += time * self.chance.uniform(0.95, 1.05)

    def record(self, category, name, start, end, **args):
        lane = {"pid": 0, "tid": 7} if "stream" in args else {"pid": 1, "tid": 1}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "ts": start, "dur": end - start, "args": args} | lane
        )

    @contextmanager
    def span(self, name, category="cpu_op", **args):
        start = self.now
        self.work(2)
        yield
        self.work(1)
        self.record(category, name, start, self.now, **args)
        self.work(0.5)

    def launch(self, name, time, call="cudaLaunchKernel", category="kernel"):
        self.launches += 1
        with self.span(call, "cuda_runtime", correlation=self.launches):
            start = max(self.now + 4, self.device_free + 1)
            self.device_free = start + time
            self.now = self.now if category == "kernel" else self.device_free + 2
        self.record(category, name, start, self.device_free, device=0, stream=7, correlation=self.launches)

    def operator(self, name, kernel, time):
        with self.span(name):
            self.work(8)
            self.launch(kernel, time)

    def all_reduce(self):
        self.launch("ncclDevKernel_AllReduce_Sum_bf16_RING_LL", 0)
        kernel = self.events[-1]
        self.device_free = self.meet(kernel["ts"]) + 300
        kernel["dur"] = self.device_free - kernel["ts"]

    def on_the_cpu(self, name, time):
        with self.span(name):
            self.work(time)

    def fetch(self, time):
        self.launch("Memcpy DtoH (Device -> Pageable)", time, "cudaMemcpyAsync", "gpu_memcpy")
        with self.span("cudaStreamSynchronize", "cuda_runtime"):
            self.work(1)

    def item(self):
        with self.span("aten::item"), self.span("aten::_local_scalar_dense"):
            self.fetch(2)

    def to_cpu(self, time):
        with self.span("aten::to"), self.span("aten::copy_"):
            self.fetch(time)


def job(place=None, fault=None):
    """Ranks in lockstep, of which only rank 2 has the fault."""
    arrivals, barrier = [], Barrier(RANKS)

    def meet(arrival):
        arrivals.append(arrival)
        barrier.wait()
        last = max(arrivals)
        barrier.wait()
        return last

    with ThreadPoolExecutor(RANKS) as pool:
        return list(pool.map(lambda rank: Program(place if rank == 2 else None, fault, rank, meet), range(RANKS)))
