"""The commands and queries of docs/cluster.md work as written."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from msprof_py import query
from msprof_py.synthetic.hybrid import HybridJob
from tests.support import ROOT

PAGE = (ROOT / "docs" / "cluster.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.skipif(not shutil.which("flock"), reason="the crontab line needs flock")
def test_the_examples(tmp_path):
    HybridJob(1, 2, 2, layers=1, slow_ranks=[3]).write(tmp_path / "dumps")
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    [crontab] = blocks("crontab")
    script = "".join([crontab.split(maxsplit=5)[5].replace("/tmp/", ""), *blocks("sh")])
    bare = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}  # as under cron
    done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=bare, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "steps 2- only" in done.stdout and "straggler" in done.stdout and "4 unchanged" in done.stdout
    assert json.loads((tmp_path / "last-run.json").read_text())["jobs"][0]["stragglers"] == [3]
    stragglers, collectives, links, receiving = (query(tmp_path / "results", sql) for sql in blocks("sql"))
    assert (stragglers[0]["cause"], len(receiving)) == ("kernels", 4) and not any(link["slow"] for link in links)
    assert any(row["bus_gbps"] for row in collectives)
