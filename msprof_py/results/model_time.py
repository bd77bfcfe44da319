"""A step in the terms of its model: passes, blocks and layers, and what the shapes say the model is."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import prod
from statistics import median

import msgspec
import numpy as np
from sqlalchemy import RowMapping

from msprof_py.arrays import Frame, group_by
from msprof_py.results.efficiency import limits_of
from msprof_py.results.model import Job, Rank
from msprof_py.results.steps import main_phase, unusual_steps
from msprof_py.vocabulary.model_parts import BLOCK_NAMES, NO_LAYER, PASS_NAMES, Block, Labels, Pass
from msprof_py.vocabulary.rows import Rows

_RANKS_READ, _MOST_STAGES = 4, 8
_FIGURES = ("count", "total_ns", "communication_ns", "exposed_ns")
_MOST_SHAPES, _MOST_DESCRIPTIONS = 2000, 50_000
"""Only the longest are read: with dynamic shapes, every launch has its own."""
_AGREEING = 0.3
"""Of the time of the MLP's matmuls."""
_STANDS_OUT = 0.15
"""A layer stands out if it differs by this share from the usual layer of its kind."""


class PartTime(msgspec.Struct):
    """A pass, or a block within one. Figures are means for one step of one rank; times are sums of durations."""

    model_pass: str
    block: str | None
    kernels: float
    total_ns: int
    share: float
    communication_ns: int
    exposed_ns: int
    flops: float | None = None
    peak_share: float | None = None
    """The time that its FLOPs would take at the peak, over its compute time."""


class LayerTime(msgspec.Struct):
    layer: int
    kind: str
    """`dense` or `moe`."""
    total_ns: int
    usual_ns: int
    """The median of the layers of its kind, in its network."""
    block_ns: dict[str, int]


class LayerKernel(msgspec.Struct):
    block: str
    name: str
    operator: str | None
    input_shapes: str | None
    duration_ns: int


class Model(msgspec.Struct):
    """As one rank sees it: under tensor or expert parallelism, heads and experts are its share."""

    layers: int
    evidence: list[str]
    """What the labels rest on, the best first: `modules`, `annotations`, `autograd` and `kernels`."""
    micro_batches: int | None = None
    networks: int = 1
    """Such as an encoder and a decoder. Their layers are numbered in a row, and the sizes are the largest one's."""
    hidden_size: int | None = None
    heads: int | None = None
    vocabulary: int | None = None
    experts: int | None = None
    tokens: int | None = None
    """In a step."""
    tokens_per_second: float | None = None


class StageTime(msgspec.Struct):
    """The ranks of one pipeline stage, or of a job with no pipeline."""

    stage: int | None
    ranks_read: list[int]
    model: Model
    total_ns: int
    unlabelled_share: float
    """Of the compute: what has no pass, or no block outside the optimizer."""
    passes: list[PartTime]
    blocks: list[PartTime]
    layers: list[LayerTime]

    @property
    def outliers(self) -> list[LayerTime]:
        odd = [each for each in self.layers if abs(each.total_ns - each.usual_ns) > _STANDS_OUT * each.usual_ns]
        return sorted(odd, key=lambda each: -abs(each.total_ns - each.usual_ns))

    def compute_ns(self, *blocks: str) -> int:
        return sum(part.total_ns - part.communication_ns for part in self.blocks if part.block in blocks)


def stage_times(job: Job) -> Rows[StageTime]:
    stages: dict[int | None, list[Rank]] = defaultdict(list)
    for rank in job.readable_ranks:
        stages[rank.stage].append(rank)
    order = sorted(stages, key=lambda stage: stage or 0)
    order = order if len(order) <= _MOST_STAGES else [*order[: _MOST_STAGES - 1], order[-1]]
    found = (stage_time(stages[stage][:: -(-len(stages[stage]) // _RANKS_READ)]) for stage in order)
    return Rows(stage for stage in found if stage)


def _typical_steps(rank: Rank, left_out: Collection[int] = ()) -> tuple[str, int]:
    """SQL for the `step_id` of the steps that the typical one is among, and their number."""
    chosen = np.setdiff1d(main_phase(rank.job.step_table).index_id, list(left_out))
    ids: list[int] = [] if rank.job.is_within_a_step else rank.steps.id[np.isin(rank.steps.index_id, chosen)].tolist()
    return f"step_id IN ({','.join(map(str, ids))})", len(ids)


def _times(ranks: Sequence[Rank], chosen: Sequence[tuple[str, int]]) -> Frame:
    sums = ", ".join(f"sum({name}) AS {name}" for name in _FIGURES)
    return Frame.concatenate(
        [
            rank.frame(f"SELECT label_id, {sums} FROM layer_times WHERE {where} GROUP BY 1")
            for rank, (where, _) in zip(ranks, chosen, strict=True)
        ]
    )


def stage_time(ranks: Sequence[Rank]) -> StageTime | None:
    chosen = [_typical_steps(rank) for rank in ranks]
    steps, times = sum(count for _, count in chosen), _times(ranks, chosen)
    if not (whole_ns := int(times.total_ns.sum())):
        return None
    labels, work = Labels.of(times.label_id), _flops(ranks, [where for where, _ in chosen])

    def parts(block: np.ndarray) -> Rows[PartTime]:
        groups, found = group_by(labels.model_pass, block), Rows[PartTime]()
        for first, *values in zip(groups.first, *(groups.sum(times[name]).tolist() for name in _FIGURES), strict=True):
            count, total_ns, communication_ns, exposed_ns = values
            model_pass, own = labels.model_pass[first], block[first]
            rates = [rate for (p, b), rate in work.items() if p == model_pass and own in (b, NO_LAYER)]
            flops, peak_ns = (sum(rate[at] for rate in rates) for at in (0, 1))
            found.append(
                PartTime(
                    model_pass=PASS_NAMES[model_pass],
                    block=None if own == NO_LAYER else BLOCK_NAMES[own],
                    kernels=round(count / steps, 1),
                    total_ns=total_ns // steps,
                    share=total_ns / whole_ns,
                    communication_ns=communication_ns // steps,
                    exposed_ns=exposed_ns // steps,
                    flops=flops / steps or None,
                    peak_share=peak_ns / (total_ns - communication_ns)
                    if 0 < peak_ns <= total_ns - communication_ns
                    else None,
                )
            )
        return Rows(sorted(found, key=lambda part: part.model_pass == "other"))

    compute_ns = times.total_ns - times.communication_ns
    is_unlabelled = (labels.model_pass == Pass.OTHER) | (
        (labels.block == Block.OTHER) & (labels.model_pass != Pass.OPTIMIZER)
    )
    model = _model(ranks[0], *chosen[0])
    return StageTime(
        stage=ranks[0].stage,
        ranks_read=[rank.rank_id for rank in ranks],
        model=model,
        total_ns=whole_ns // steps,
        unlabelled_share=int(compute_ns[is_unlabelled].sum()) / max(int(compute_ns.sum()), 1),
        passes=parts(np.full(times.length, NO_LAYER)),
        blocks=parts(labels.block),
        layers=_layers(ranks, times, steps, model.networks),
    )


def _flops(ranks: Sequence[Rank], chosen: Sequence[str]) -> dict[tuple[int, int], list[float]]:
    """By pass and block: the FLOPs, and how long they would take at the peak."""
    found: dict[tuple[int, int], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for rank, where in zip(ranks, chosen, strict=True):
        peaks = limits_of(rank).tflops
        sql = f"""SELECT part_id, data_type, sum(flops) AS flops FROM step_work JOIN work_classes c ON c.id = class_id
                  WHERE flops > 0 AND {where} GROUP BY 1, 2"""
        for row in rank.query(sql):
            model_pass, _, block = Labels.of(row["part_id"])
            sums = found[int(model_pass), int(block)]
            sums[0] += row["flops"]
            sums[1] += row["flops"] / peaks.get(row["data_type"], np.nan) / 1000
    return found


def _layers(ranks: Sequence[Rank], times: Frame, steps: int, networks: int) -> Rows[LayerTime]:
    """Without the unusually long steps, or one wait in the warm-up would make its layer stand out."""
    if unusual := unusual_steps(ranks[0].job).index_id.tolist():
        chosen = [_typical_steps(rank, unusual) for rank in ranks]
        times, steps = _times(ranks, chosen), sum(count for _, count in chosen)
    labels, time_ns = Labels.of(times.label_id), times.total_ns / max(steps, 1)
    by_layer: dict[int, Counter[str]] = defaultdict(Counter)
    for layer, block, own_ns in zip(labels.layer.tolist(), labels.block.tolist(), time_ns.tolist(), strict=True):
        by_layer[layer][BLOCK_NAMES[block]] += round(own_ns)
    by_layer.pop(NO_LAYER, None)
    kinds = {layer: "moe" if "moe" in blocks else "dense" for layer, blocks in by_layer.items()}
    order = sorted(by_layer)
    kernels = np.bincount(labels.layer + 1, times["count"])[np.array(order, np.int64) + 1]
    # A network's layers have about as many kernels each, and are no measure for another network's.
    is_new = (np.abs(np.diff(kernels, prepend=kernels[:1])) > _STANDS_OUT * kernels) & (networks > 1)
    peers = {layer: (kinds[layer], run) for layer, run in zip(order, np.cumsum(is_new).tolist(), strict=True)}
    usual = {key: median(by_layer[at].total() for at in order if peers[at] == key) for key in set(peers.values())}
    return Rows(
        LayerTime(layer, kinds[layer], by_layer[layer].total(), round(usual[peers[layer]]), dict(by_layer[layer]))
        for layer in order
    )


def _model(rank: Rank, where: str, steps: int) -> Model:
    rows = rank.query("SELECT * FROM model_structure WHERE device_id = :device")
    if not rows:
        return Model(0, [])
    model = Model(rows[0]["layers"], rows[0]["evidence"].split(","), rows[0]["micro_batches"], rows[0]["networks"])
    if not model.layers:
        return model
    calls = rank.query(
        f"""SELECT part_id, c.kind, coalesce(k.shape, o.input_shapes) AS inputs, o.output_shapes AS outputs,
               sum(count) AS count, sum(total_ns) AS total_ns
            FROM (SELECT part_id, class_id, operator_id, kind_id, sum(count) AS count, sum(total_ns) AS total_ns
                  FROM work_records w WHERE {where} GROUP BY 3, 4, 1, 2 ORDER BY 6 DESC LIMIT {_MOST_DESCRIPTIONS})
            JOIN work_classes c ON c.id = class_id LEFT JOIN operators o ON o.id = operator_id
            LEFT JOIN span_kinds k ON k.id = kind_id WHERE inputs != ''
            GROUP BY 1, 2, 3, 4 ORDER BY total_ns DESC LIMIT {_MOST_SHAPES}"""
    )

    def of(block: Block, *kinds: str) -> list[RowMapping]:
        part = Labels(*np.array([Pass.FORWARD, NO_LAYER, block])).ids
        return [call for call in calls if call["part_id"] == part and (not kinds or call["kind"] in kinds)]

    def shapes(block: Block, *kinds: str, side: str = "inputs") -> list[list[list[int]]]:
        return [_tensors(call[side]) for call in of(block, *kinds)]

    streams = Counter[tuple[int, int]]()
    for call in of(Block.NORM):
        if len(first := _tensors(call["inputs"])[0]) > 1 and first[-1] > 1:
            streams[prod(first[:-1]), first[-1]] += call["total_ns"]
    tokens, width = max(streams, key=streams.__getitem__, default=(0, 0))
    if width and _is_what_matmuls_take(lambda tensor: width in tensor, calls, rank, where):
        model.hidden_size = width
        sizes = {
            size for call in shapes(Block.HEAD, "matmul")[:1] for tensor in call if len(tensor) == 2 for size in tensor
        }
        head_ns = [call["total_ns"] for call in of(Block.HEAD, "matmul")]
        # An image's patches are no words, and the projection onto a vocabulary outweighs the rest of a head.
        if not of(Block.EMBEDDING, "convolution") and (model.networks == 1 or 2 * sum(head_ns[:1]) > sum(head_ns)):
            model.vocabulary = max((size for size in sizes - {tokens} if size > model.hidden_size), default=None)
        statistics = [
            first for first, *_ in shapes(Block.ATTENTION, "attention", side="outputs")[:1] if len(first) == 4
        ]
        model.heads = (
            statistics[0][1]
            if statistics and statistics[0][-1] == 8
            else _heads(shapes(Block.ATTENTION, "attention"), tokens)
        )
        if _is_what_matmuls_take(partial(_has_rows_for, tokens), calls, rank, where):
            model.tokens = tokens * (model.micro_batches or 1)
    weights = [
        tensor for call in shapes(Block.MOE) for tensor in call[1:] if len(tensor) == 3 and min(tensor[1:]) >= 64
    ]
    model.experts = weights[0][0] if weights else None
    table = main_phase(rank.job.step_table)
    if len(served := table.tokens[table.tokens > 0]):
        model.tokens = round(median(served.tolist()))
    if model.tokens and rank.job.step and rank.job.step.period_ns and steps:
        model.tokens_per_second = model.tokens * 1e9 / rank.job.step.period_ns
    return model


def _has_rows_for(tokens: int, tensor: list[int]) -> bool:
    """Under sequence parallelism the norms see a share of the rows, and a class token adds a few."""
    times, rest = divmod(prod(tensor[:-1]), tokens)
    return times > 0 and rest <= tokens // 100


def _is_what_matmuls_take(fits: Callable[[list[int]], bool], calls: list[RowMapping], rank: Rank, where: str) -> bool:
    """The norms whose shapes are known may be those of a small network or stream beside the main one."""
    part = int(Labels(*np.array([Pass.FORWARD, NO_LAYER, Block.MLP])).ids)
    [every] = rank.query(
        f"""SELECT total(total_ns) AS ns FROM step_work JOIN work_classes c ON c.id = class_id
            WHERE part_id = {part} AND c.kind = 'matmul' AND {where}"""
    )
    matmuls = (call for call in calls if call["part_id"] == part and call["kind"] == "matmul")
    agreeing_ns = sum(call["total_ns"] for call in matmuls if any(map(fits, _tensors(call["inputs"]))))
    return bool(agreeing_ns >= _AGREEING * every["ns"])


def _tensors(shapes: str | None) -> list[list[int]]:
    found = re.findall(r"\d+(?:,\d+)*", (shapes or "").replace(" ", ""))
    return [list(map(int, tensor.split(","))) for tensor in found] or [[]]


def _heads(calls: list[list[list[int]]], tokens: int) -> int | None:
    """The queries hold a vector for each token and head, in whatever order of their dimensions."""
    for queries, *_ in calls[:1]:
        if len(queries) > 2 and prod(queries[:-1]) % tokens == 0 and (heads := prod(queries[:-1]) // tokens) > 1:
            return heads
    return None


def kernels_of_layer(rank: Rank, layer: int, most: int) -> Rows[LayerKernel]:
    """Those of its first forward pass in the typical step, in order."""
    step = rank.job.step
    ids = [Labels(*np.array([Pass.FORWARD, layer, block])).ids for block in Block]
    ranges = rank.frame(
        f"""SELECT ifnull((SELECT max(id) FROM task_labels p WHERE p.id < l.id), 0) AS after, l.id AS last, label_id
            FROM task_labels l WHERE label_id IN ({",".join(map(str, ids))}) AND l.id BETWEEN
               (SELECT min(first_id) FROM task_steps WHERE index_id = :step AND device_id = :device) AND
               (SELECT max(id) FROM task_steps WHERE index_id = :step AND device_id = :device)""",
        step=step.index_id if step else 0,
    )
    parts, seen = [], set[str]()
    for row in ranges.rows():
        block = BLOCK_NAMES[int(Labels.of(row.label_id).block)]
        if block == "attention" and seen & {"mlp", "moe"}:  # the next micro-batch
            break
        seen.add(block)
        parts.append([block, row.after, row.last])
    return rank.select(  # in one query, since each query of `kernels` reads all of `task_pmu`
        LayerKernel,
        """SELECT json_extract(r.value, '$[0]') AS block, ifnull(op_type, name) AS name, operator, input_shapes,
               duration_ns FROM json_each(:parts) r CROSS JOIN kernels k
           WHERE k.id > json_extract(r.value, '$[1]') AND k.id <= json_extract(r.value, '$[2]') AND device_id = :device
           ORDER BY r.key, start_ns LIMIT :most""",
        parts=json.dumps(parts),
        most=most,
    )
