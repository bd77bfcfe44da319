"""Sending a trace, and knowing how much of it arrived. OpenTelemetry's exporters only log their failures."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from urllib.parse import urlsplit

import requests
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from msprof_py.exporters.tracing.spans import Trace
from msprof_py.vocabulary.errors import ProfileError, UsageError

Rejections = Callable[[requests.Response], tuple[int, str]]
"""How many spans of a batch a successful response says were dropped all the same, and why."""
_MOST_REASON_CHARACTERS = 300


def full_url(endpoint: str, usual_path: str) -> str:
    try:
        parts = urlsplit(endpoint)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return endpoint if parts.path.strip("/") else parts._replace(path=usual_path).geturl()
    except ValueError:
        pass
    raise UsageError(f"--endpoint {endpoint!r} is not an HTTP address. Write it as http://HOST:PORT{usual_path}.")


def send(
    trace: Trace,
    url: str,
    connect: Callable[[requests.Session], SpanExporter],
    rejections: Rejections = lambda response: (0, ""),
) -> None:
    if not trace.size:
        raise ProfileError(f"{trace.database}: has no spans down to the level {trace.level}, so nothing was sent.")
    responses: list[requests.Response] = []
    sent = 0
    with requests.Session() as session, _captured_log() as log:
        session.max_redirects = 0  # a redirected POST may lose its body, and goes where the user did not say
        session.hooks["response"].append(lambda response, **_: responses.append(response))
        exporter = connect(session)
        for batch in trace.batches():
            responses.clear()
            log.clear()
            try:
                is_taken = exporter.export(batch) is SpanExportResult.SUCCESS
                reason = log[0].getMessage() if log else "no answer"
            except requests.RequestException as error:
                is_taken, reason = False, str(error)
            dropped = len(batch)
            if responses and not 200 <= responses[-1].status_code < 300:
                reason = f"HTTP {responses[-1].status_code} {responses[-1].text}"
            elif responses and _is_web_page(responses[-1]):
                reason = "the answer is a web page, so this is probably the user interface or a proxy, not a collector."
            elif responses and is_taken:
                dropped, reason = rejections(responses[-1])
            sent += len(batch) - min(dropped, len(batch))
            if dropped:
                reason = " ".join(reason.split())[:_MOST_REASON_CHARACTERS]
                raise ProfileError(f"{url}: sent {sent} of {trace.size} spans, then a batch failed: {reason}")


def _is_web_page(response: requests.Response) -> bool:
    is_html = "html" in response.headers.get("Content-Type", "").lower()
    return response.content.lstrip()[:1] == b"<" or (is_html and bool(response.content.strip()))


@contextmanager
def _captured_log() -> Iterator[list[logging.LogRecord]]:
    handler, logger = BufferingHandler(capacity=10**6), logging.getLogger("opentelemetry")
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
