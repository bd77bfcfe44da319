"""Shapes that are stored as numbers, against the same shapes written out as text."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from msprof_py.parsers.ascend.tensors import write_lists
from msprof_py.store.schema import common
from msprof_py.store.schema.shapes import TENSOR_COLUMNS
from tests.support import planted_database, rows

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
