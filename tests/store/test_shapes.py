"""Shapes that are stored as numbers, against the same shapes written out as text."""

import gzip

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import msprof_py
from msprof_py.parsers.ascend.tensors import write_lists
from msprof_py.store.schema import common
from msprof_py.store.schema.shapes import TENSOR_COLUMNS
from msprof_py.store.writer import Writer
from msprof_py.synthetic.training import TrainingJob
from tests.support import ROOT, planted_database, rows

DATA_TYPES, FORMATS = {0: "FLOAT", 1: "FLOAT16"}, {0: "NCHW", 2: "ND"}
SIZES = st.sampled_from([1, 2, 4096, 2**31, 2**32 - 1])
TENSORS = st.tuples(
    st.sampled_from([0, 1]), st.sampled_from([*FORMATS]), st.sampled_from([*DATA_TYPES]), st.lists(SIZES, max_size=8)
)
KERNELS = st.tuples(st.sampled_from(["MatMulV2", "Add", "FlashAttentionScore"]), st.lists(TENSORS, max_size=9))


def as_text(tensors):
    texts = []
    for side in (0, 1):
        own = [
            (",".join(map(str, shape)), DATA_TYPES[type_], FORMATS[layout])
            for kind, layout, type_, shape in tensors
            if kind == side
        ]
        texts += [";".join(column) for column in zip(*own, strict=True)] or [None] * 3
    return texts


def planted(path, kernels, describe):
    def plant(out):
        facts = {"task_type": "AI_CORE", "category": "compute", "is_operator": 1, "bounds_run": 1}
        ids = [
            out.intern(common.operators, name=f"k{at}", op_type=op_type, **facts, **tensors)
            for at, ((op_type, _), tensors) in enumerate(zip(kernels, describe(out), strict=True))
        ]
        start = np.arange(len(ids)) * 10**15
        times = {"start_ns": start, "end_ns": start + 10**14}
        out.write(common.task_records, device_id=0, stream_id=0, task_id=0, operator_id=ids, **times)

    return planted_database(path, plant)


@settings(max_examples=40)
@given(st.lists(KERNELS, min_size=1, max_size=6))
def test_numbers_give_the_same_texts_and_costs(tmp_path_factory, kernels):
    """Some lists have more dimensions than there are columns, and some have only scalars, or nothing."""

    def in_numbers(out):
        owner = np.repeat(np.arange(len(kernels)), [len(tensors) for _, tensors in kernels])
        # What follows a shape's first 0 is left over from other records.
        words = [[*head, *shape, 0, *[7] * 7][:11] for _, tensors in kernels for *head, shape in tensors]
        ids = write_lists(np.array(words, np.uint32).reshape(-1, 11), owner, len(kernels), out)
        return [{"list_id": list_id} for list_id in ids]

    def in_words(_):
        return [dict(zip(TENSOR_COLUMNS, as_text(tensors), strict=True)) for _, tensors in kernels]

    folder = tmp_path_factory.mktemp("shapes")
    numbers, words = (
        planted(folder / "numbers.db", kernels, in_numbers),
        planted(folder / "words.db", kernels, in_words),
    )
    shown = rows(numbers, f"SELECT {', '.join(TENSOR_COLUMNS)} FROM tasks ORDER BY id")
    assert [list(row) for row in shown] == [as_text(tensors) for _, tensors in kernels]
    costs = "SELECT name, flops, bytes FROM work_records JOIN operators o ON o.id = operator_id ORDER BY name"
    assert rows(numbers, costs) == rows(words, costs) and len(rows(words, costs)) == len(kernels)


def test_operators_keep_the_ids_that_version_2_gave_them(tmp_path):
    """Users' own tables may refer to them."""
    database = tmp_path / "old.db"
    database.write_bytes(
        gzip.decompress((ROOT / "tests/store/version2/night-6/rank0.json.msprof-py.db.gz").read_bytes())
    )
    stored = rows(database, "SELECT * FROM operators")
    columns = dict(zip(common.operators.c.keys(), map(list, zip(*stored, strict=True)), strict=False))
    ids, out = columns.pop("id"), Writer(lambda *_: None, {common.operators: 0})
    assert out.intern_columns(common.operators, **columns, list_id=None).tolist() == ids and len(ids) == 4
    assert (
        out.intern(common.operators, name="k", task_type="t", category="other", is_operator=0, bounds_run=1)
        == 833787647494663538
    )


def test_the_longest_operators_are_found_without_spelling_out_all(tmp_path, monkeypatch):
    [rank] = TrainingJob(ranks=1, steps=6, kernels_per_step=100, dynamic_shapes=True).write(tmp_path)
    database = msprof_py.parse(rank.folder).database
    monkeypatch.setattr("msprof_py.results.efficiency._MOST_ROWS_PER_RANK", 5)
    assert rows(database, "SELECT count(*) FROM tensor_dimensions")[0][0] > 300
    found = msprof_py.efficiency(database, top=5).jobs[0].operators
    longest = rows(database, "SELECT total_ns FROM operator_efficiency ORDER BY 1 DESC LIMIT 5")
    assert [(row.total_ns,) for row in found] == longest
