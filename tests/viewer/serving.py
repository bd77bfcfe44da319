"""The viewer as users start it."""

import json
import signal
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

from tests.support import COMMAND

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def serving(target, *options, **settings):
    """Its address. Ctrl-C must end it, with no traceback."""
    words = [*COMMAND, "view", str(target), "--no-browser", *options]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **settings) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:"), server.stderr.read()
            yield address
        finally:
            server.send_signal(signal.SIGINT)
        assert "Traceback" not in server.communicate(timeout=60)[1]


def fetch(address, data=None, **headers):
    """The status, the headers and the text."""
    try:
        response = _DIRECT.open(urllib.request.Request(address, data, headers), timeout=120)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.headers, response.read().decode()


def ask(address, question, **message):
    return json.loads(fetch(address.replace("/?", f"/api/{question}?"), json.dumps(message).encode())[2])
