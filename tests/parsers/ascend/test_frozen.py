"""Dumps whose bytes are frozen, against the values that the official parser gave for them.

The other planted dumps are written with the parser's own layouts, so they cannot show a wrong layout. These can.
`scripts/compare_official.py --freeze` wrote them, with Ascend/msprof 9ba1ac7.
"""

import json
import runpy
import tarfile
from pathlib import Path

import pytest

from tests.support import ROOT

FROZEN = sorted((Path(__file__).parent / "frozen").glob("*.tar.xz"))
SCRIPT = runpy.run_path(str(ROOT / "scripts/compare_official.py"))


@pytest.mark.parametrize("packed", FROZEN, ids=lambda path: path.name.removesuffix(".tar.xz"))
def test_every_value_is_the_official_one(packed, tmp_path):
    with tarfile.open(packed) as archive:
        archive.extractall(tmp_path, filter="data")
    official, case = json.loads((tmp_path / "official.json").read_text()), packed.name.removesuffix(".tar.xz")
    found = SCRIPT["differences"](SCRIPT["our_facts"](tmp_path / "PROF_ours", tmp_path), official)
    assert len(official) > 10
    assert [difference for difference in found if not SCRIPT["reason_for"](case, difference[0])] == []
