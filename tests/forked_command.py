"""Runs the command in a fork of a process that has its libraries loaded, since they take most of a short run."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

SERVER = """
import json, os, signal, sys
import msprof_py.cli, msprof_py.cli.brief, msprof_py.present.terminal, msprof_py.scheduling.run
from msprof_py.__main__ import main
msprof_py.cli.application()(["--version"], standalone_mode=False)  # Typer loads more when it first runs
sys.stdout.flush()
for line in sys.stdin:
    if pid := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
        continue
    sys.argv[1:], folder, environment, streams = json.loads(line)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR | os.O_CREAT), number)
    signal.alarm(300)
    sys.exit(main())
"""


@cache
def _server():
    server = subprocess.Popen([sys.executable, "-c", SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    server.stdout.readline()
    return server


def run_forked(words):
    with tempfile.TemporaryDirectory() as folder:
        streams = [os.devnull, f"{folder}/out", f"{folder}/err"]
        print(json.dumps([words, str(Path.cwd()), dict(os.environ), streams]), file=_server().stdin, flush=True)
        status = int(_server().stdout.readline())
        return subprocess.CompletedProcess(words, status, *(Path(path).read_text() for path in streams[1:]))
