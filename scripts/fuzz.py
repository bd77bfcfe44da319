#!/usr/bin/env python3
"""Fuzz the parsers, through the whole pipeline, with atheris.

    scripts/fuzz.py [PROJECT...] [-max_total_time=600 and other libFuzzer flags]

The projects, or made-up ones of each source, are the seeds. An input replaces one file of one of them. Anything but a
result or a clear error is a finding: it is printed once, saved under fuzz-findings/, and the run goes on.
"""

import hashlib
import os
import shutil
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["msprof_py.parsers", "msprof_py.calculators", "msprof_py.pipeline"]):
    import msprof_py.pipeline.project

from msprof_py import recorder
from msprof_py.pipeline.discovery import identify
from msprof_py.synthetic.dump import Dump
from msprof_py.synthetic.training import TrainingJob
from tests.made_up.kineto import write_kineto_trace
from tests.made_up.scenes import SCENES

FINDINGS = Path("fuzz-findings")
LARGEST_SEED = 2**18
SELECTOR_BYTES = 2


def made_up_projects(folder: Path) -> list[Path]:
    projects = [TrainingJob(ranks=1, steps=2, kernels_per_step=10).write(folder)[0].folder]
    for scene in SCENES:
        dump = Dump()
        scene(dump)
        projects.append(dump.write(folder / scene.__name__))
    write_kineto_trace(folder / "trace.json", 0.02)
    (folder / "onednn.log").write_text("onednn_verbose,v1,1.5,primitive,exec,cpu,matmul,jit,undef,,,,2x2:2x2,0.1\n" * 3)
    with recorder.profile(folder / "recording"), recorder.record_function("scope"):
        recorder.step()
    tables = folder / "mindstudio_profiler_output"
    msprof_py.export(msprof_py.parse(projects[0], folder / "tables.db"), "csv", tables)
    archives = [shutil.make_archive(str(folder / kind), kind, folder, tables.name) for kind in ("zip", "tar", "gztar")]
    return [*projects, folder / "trace.json", folder / "onednn.log", folder / "recording", tables, *map(Path, archives)]


def files_of(project: Path) -> list[Path]:
    if project.is_file():
        return [project]
    return [file for file in identify(project).files if file.suffix != ".done"]


def copied(project: Path, folder: Path) -> Path:
    folder.mkdir()
    copy = shutil.copytree if project.is_dir() else shutil.copyfile
    return Path(copy(project, folder / project.name))


def main() -> None:
    os.environ["MSPROF_PY_DEBUG"] = "1"
    warnings.simplefilter("error", RuntimeWarning)  # NumPy's word for a number gone wrong
    folder = Path(tempfile.mkdtemp(prefix="msprof-py-fuzz-"))
    flags = [argument for argument in sys.argv[1:] if argument.startswith("-")]
    given = [Path(argument) for argument in sys.argv[1:] if argument not in flags]
    projects = [copied(path, folder / str(number)) for number, path in enumerate(given)] or made_up_projects(folder)
    targets = [(each, file) for each in projects for file in files_of(each) if file.stat().st_size <= LARGEST_SEED]
    (folder / "seeds").mkdir()
    for number, (_, file) in enumerate(targets):
        (folder / "seeds" / str(number)).write_bytes(number.to_bytes(SELECTOR_BYTES, "little") + file.read_bytes())
    seen = set()

    def try_one(data: bytes) -> None:
        project, file = targets[int.from_bytes(data[:SELECTOR_BYTES], "little") % len(targets)]
        original = file.read_bytes()
        file.write_bytes(data[SELECTOR_BYTES:])
        try:
            str(msprof_py.summary(msprof_py.parse(project, folder / "result.db", workers=1, force=True)))
        except msprof_py.ProfileError:
            pass
        except Exception as error:
            place = str([frame[:2] for frame in traceback.extract_tb(error.__traceback__)])
            if place not in seen:
                seen.add(place)
                kept = FINDINGS / hashlib.sha256(place.encode()).hexdigest()[:8]
                shutil.rmtree(kept, ignore_errors=True)
                FINDINGS.mkdir(exist_ok=True)
                print(f"FINDING in {file.name}: {copied(project, kept)}\n{traceback.format_exc(-3)}", flush=True)
        finally:
            file.write_bytes(original)

    print(f"Working in {folder}, which libFuzzer's exit leaves behind.", flush=True)
    atheris.Setup([sys.argv[0], str(folder / "seeds"), "-timeout=60", *flags], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
