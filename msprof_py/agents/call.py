"""One call of a tool, as a program: the request on stdin, and `Message`s on stdout, one a line.

A process of its own can be stopped, gives its memory back, and can fork the parser's workers, which a server with
threads cannot do safely.
"""

import signal
import sys
from typing import Any

import msgspec

from msprof_py.agents.fitting import fitted
from msprof_py.agents.tools import all_tools
from msprof_py.vocabulary import progress
from msprof_py.vocabulary.errors import UsageError, explain


class Message(msgspec.Struct):
    text: str
    is_last: bool = False
    is_error: bool = False


def answer(name: str, given: dict[str, Any]) -> Message:
    try:
        if name not in all_tools():
            raise UsageError(f"There is no tool {name}. There are {', '.join(all_tools())}.")
        arguments = all_tools()[name].checked(given)
        most = arguments.pop("max_characters")
        value = all_tools()[name].function(**arguments)
        return Message(fitted(msgspec.json.decode(msgspec.json.encode(value, enc_hook=str)), most), is_last=True)
    except Exception as error:
        paths = [value for value in given.values() if isinstance(value, str)]
        return Message(fitted(explain(name, error).as_json(paths), 4000), is_last=True, is_error=True)


def _send(message: Message) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that scratch files are removed
    progress.listeners.append(lambda share, words: _send(Message(f"Parsing, {share:.0%}: {words}")))
    _send(answer(*msgspec.json.decode(sys.stdin.buffer.read())))
