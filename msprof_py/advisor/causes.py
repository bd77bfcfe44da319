"""Host work that we know by its name, and that the device should never have to wait for."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from msprof_py.advisor.case import Case
from msprof_py.advisor.remedies import Remedy
from msprof_py.advisor.remedies import host as remedies

Names = Collection[str]


class Cause(NamedTuple):
    code: str
    pattern: str
    """Of its spans."""
    text: str
    """With {time}, and perhaps {calls}."""
    remedy: Remedy | Callable[[Case, Names], Remedy]
    """A function gets the names of the spans and of those in them."""
    is_set_up: bool = False
    """True for what a program does in its first step as a matter of course."""
    launches_nothing_needed: bool = False

    def remedy_for(self, case: Case, names: Names) -> str:
        remedy = self.remedy if isinstance(self.remedy, Remedy) else self.remedy(case, names)
        return case.remedy(remedy, segments=case.remedy(remedies.EXPANDABLE_SEGMENTS))


def _any(pattern: str, names: Names) -> bool:
    return any(map(re.compile(pattern).search, names))


def _for_loader(_: Case, names: Names) -> Remedy:
    has_workers = _any(r"MultiProcessing.*Iter|: _(?:try_)?get_data$", names)
    return remedies.FASTER_LOADER if has_workers else remedies.LOADER_WORKERS


def _for_allocator(case: Case, names: Names) -> Remedy:
    if not case.has_framework:
        return remedies.REUSE_BUFFERS
    if all("Host" in name for name in names):
        return remedies.PIN_ONCE
    return remedies.KEEP_THE_CACHE if _any("Free|Release|Unmap", names) else remedies.GROWING_CACHE


def _for_compiling(_: Case, names: Names) -> Remedy:
    return remedies.FEWER_RECOMPILATIONS if _any(r"dynamo|^_compile\.", names) else remedies.FEWER_COMPILATIONS


AUTOTUNING = Cause(
    "autotuning",
    r"autotuner\.py\(\d+\): _bench$|testing\.py\(\d+\): do_bench$|benchmark_all_configs|^cudnnFind",
    "Autotuning times candidate kernels for {time}",
    remedies.TUNE_ONCE,
    is_set_up=True,
    launches_nothing_needed=True,
)
CAUSES = (
    Cause(
        "data_loader",
        r"DataLoader\)?#.*__next__|dataloader\.py\(\d+\): __next__|^GetNext$",
        "The program waits {time} for its data loader",
        _for_loader,
        is_set_up=True,
    ),
    AUTOTUNING,
    Cause(
        "operator_compiling",
        r"\(dynamo_timed\)$|^_compile\.|^dynamo$|^entire_frame_compile$|^Torch-Compiled Region.*recompile|^cuModuleLoad"
        r"|^hipModuleLoad|^cuLibraryLoad|Module Loading$|^Lazy Function Loading$|^aclopCompile$|^OpCompile$"
        r"|^aclgrphBuildModel|triton/compiler/compiler\.py\(\d+\): compile$",
        "The host compiles or loads kernels for {time}",
        _for_compiling,
        is_set_up=True,
    ),
    Cause(
        "checkpoint",
        r"(?i)save[_ -]?(?:checkpoint|ckpt|pretrained)|checkpoint[_ .-]?sav|serialization\.py\(\d+\): save$",
        "The host saves a checkpoint for {time}",
        remedies.SAVE_IN_THE_BACKGROUND,
    ),
    Cause(
        "garbage_collection",
        r"^(?:Python )?GC$|^<built-in function collect>$|^gc\.collect$",
        "Python collects garbage for {time}",
        remedies.COLLECT_LESS,
    ),
    Cause(
        "allocator",
        r"^(?:cuda|hip)(?:Malloc|Free|HostAlloc|HostMalloc|HostFree|MallocHost|FreeHost|HostRegister)$"
        r"|^cuMem(?:Alloc|Free|Create|Release|Map|Unmap|SetAccess)(?:_v2)?$"
        r"|^acl(?:MallocMemInner|rt(?:Malloc|Free)(?:Align32|Host|Physical)?|rt(?:Map|Unmap)Mem)$",
        "The host spends {time} in {calls}",
        _for_allocator,
        is_set_up=True,
    ),
)
"""Those that may contain others come first."""
