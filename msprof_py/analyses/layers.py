"""`layers`: the step by pass, block and layer."""

from collections import defaultdict
from typing import Annotated

import msgspec

from msprof_py.analyses._answer import ByJob, JobAnswer, about, about_job
from msprof_py.analyses._declare import analysis
from msprof_py.analyses._model import model_sentences
from msprof_py.present.charts import bars
from msprof_py.present.document import Axis, Format, Section, Table, Text, section
from msprof_py.results import Job, Result
from msprof_py.results.efficiency import plain_shapes
from msprof_py.results.model_time import LayerKernel, LayerTime, StageTime, kernels_of_layer, stage_times
from msprof_py.units import duration, percent, shortened, whole
from msprof_py.vocabulary.errors import UsageError
from msprof_py.vocabulary.options import Option
from msprof_py.vocabulary.ranks import RankList
from msprof_py.vocabulary.rows import Rows

_OUTLIERS_SHOWN = 5
_EVIDENCE = {
    "modules": "the modules' spans",
    "annotations": "the program's annotations",
    "autograd": "autograd's spans",
    "kernels": "the sequence of kernels",
}


class TypicalLayer(msgspec.Struct):
    """The forward pass of a layer whose time is the usual one."""

    rank_id: int
    layer: int
    kernels: list[LayerKernel]


class JobLayers(JobAnswer, kw_only=True):
    stages: list[StageTime]
    typical_layer: TypicalLayer | None

    def sections(self) -> list[Section | None]:
        if not self.stages:
            return [section("layers", "", Text("The chosen steps have no kernels to place in a model."))]
        parts = [part for stage in self.stages for part in _of_stage(stage, several=len(self.stages) > 1)]
        return [*parts, _kernels(self.typical_layer)]


class Layers(ByJob, kw_only=True):
    jobs: list[JobLayers]


def _in_report(job: Job) -> list[Section | None]:
    found = _job_layers(job, 200)
    return (
        found.sections() if any(stage.unlabelled_share < 1 or len(stage.passes) > 1 for stage in found.stages) else []
    )


@analysis(examples=["./PROF_xxx", "./dumps --ranks 2 --json"], report=_in_report)
def layers(
    result: Result, *, top: Annotated[int, Option("How many kernels of a typical layer to list.", "N")] = 40
) -> Layers:
    """Say where the time goes in the model: by pass, block and layer."""
    if all(job.is_within_a_step for job in result.jobs):
        raise UsageError(f"{result.database}: layers are kept by step, and the window holds no whole one. Use --steps.")
    return Layers(**about(result), jobs=Rows(_job_layers(job, top) for job in result.jobs))


def _job_layers(job: Job, top: int) -> JobLayers:
    stages, typical = stage_times(job), None
    for stage in [stage for stage in stages if stage.layers][:1]:
        alike = max(
            _alike(stage), key=lambda layers: len(layers) * (layers[0].usual_ns if stage.model.networks > 1 else 1)
        )
        layer = min(alike, key=lambda each: abs(each.total_ns - each.usual_ns)).layer
        [rank] = (rank for rank in job.readable_ranks if rank.rank_id == stage.ranks_read[0])
        typical = TypicalLayer(rank.rank_id, layer, kernels_of_layer(rank, layer, top if top >= 0 else 10**6))
    return JobLayers(**about_job(job), stages=stages, typical_layer=typical)


def _alike(stage: StageTime) -> list[list[LayerTime]]:
    """The layers that are compared with each other."""
    groups = defaultdict(list)
    for layer in stage.layers:
        groups[layer.kind, layer.usual_ns].append(layer)
    return list(groups.values())


def _usual_time(layers: list[LayerTime], of_one_network: bool) -> str:
    first, last = layers[0], layers[-1]
    if of_one_network:
        return f"A {'MoE' if first.kind == 'moe' else first.kind} layer takes {duration(first.usual_ns)} a step."
    return f"Each of layers {first.layer} to {last.layer} takes {duration(first.usual_ns)} a step."


def _of_stage(stage: StageTime, several: bool) -> list[Section | None]:
    name = f"layers-{stage.stage}" if several and stage.stage else "layers"
    title = f"Stage {stage.stage} ({RankList.of(stage.ranks_read).in_words()})" if several else "The model"
    rows = [
        row
        for whole_pass in stage.passes
        for blocks in [[part for part in stage.blocks if part.model_pass == whole_pass.model_pass]]
        for row in (
            whole_pass,
            *(sorted(blocks, key=lambda part: -part.total_ns) if stage.model.layers and len(blocks) > 1 else ()),
        )
    ]
    columns: dict[str, Format] = {"pass and block": None, "kernels": whole, "time": duration, "share": percent}
    columns |= {"communication": duration, "exposed": duration, "GFLOP": "{:,.1f}".format, "of peak": percent}
    cells = (
        (
            *(f"  {row.block}" if row.block else row.model_pass, row.kernels, row.total_ns, row.share),
            *(row.communication_ns or None, row.exposed_ns or None, row.flops and row.flops / 1e9, row.peak_share),
        )
        for row in rows
    )
    evidence = ", then ".join(_EVIDENCE[each] for each in stage.model.evidence)
    basis = f"Times are sums of kernels in a mean step. The labels come from {evidence}."
    basis += f" {percent(stage.unlabelled_share)} of the compute has no block." if stage.model.layers else ""
    sentences = [Text(sentence) for sentence in model_sentences(stage)]
    return [
        section(name, title, *sentences, Table.of(columns, cells), Text(basis, quiet=True)),
        _layer_by_layer(stage, f"{name}-each"),
    ]


def _layer_by_layer(stage: StageTime, name: str) -> Section | None:
    if len(stage.layers) < 2:
        return None
    blocks = dict.fromkeys(block for layer in stage.layers for block in layer.block_ns)
    series: dict[str, list[float | None]] = {
        block: [each.block_ns.get(block, 0) for each in stage.layers] for block in blocks
    }
    chart = bars(
        "The time of each layer",
        Axis("Layer", labels=[str(each.layer) for each in stage.layers]),
        Axis("", "ns"),
        series,
    )
    is_one = stage.model.networks == 1
    text = " ".join(_usual_time(layers, is_one) for layers in _alike(stage) if is_one or len(layers) > 1)
    odd = stage.outliers[:_OUTLIERS_SHOWN]
    columns: dict[str, Format] = {"layer": str, "time": duration, "against the usual": "{:+.0%}".format}
    rows = (
        (each.layer, each.total_ns, each.total_ns / each.usual_ns - 1, *map(each.block_ns.get, blocks)) for each in odd
    )
    table = Table.of(columns | dict.fromkeys(blocks, duration), rows)
    return section(
        name,
        "Layer by layer",
        Text(f"{text} {'These stand out:' if odd else 'None stands out.'}".lstrip()),
        table,
        chart,
    )


def _kernels(layer: TypicalLayer | None) -> Section | None:
    if layer is None:
        return None
    columns: dict[str, Format] = {"block": None, "kernel": None, "operator": None, "shapes": None, "time": duration}
    rows = (
        (
            each.block,
            shortened(each.name, 60),
            each.operator,
            shortened(plain_shapes(each.input_shapes), 50) or None,
            each.duration_ns,
        )
        for each in layer.kernels
    )
    return section(
        "typical-layer", f"The forward pass of layer {layer.layer}, on rank {layer.rank_id}", Table.of(columns, rows)
    )
