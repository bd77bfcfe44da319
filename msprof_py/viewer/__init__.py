"""`view`: a web application on this machine alone, with a timeline of the whole capture and every analysis."""

import os
import secrets
import socket
import sys
import webbrowser
from pathlib import Path

import uvicorn
from markupsafe import Markup

from msprof_py import results
from msprof_py.store.files import temporary_folder
from msprof_py.viewer.server import application
from msprof_py.viewer.session import Session
from msprof_py.vocabulary.errors import UsageError

_LOOPBACK = "127.0.0.1"


def view(target: results.PathArgument, *, port: int = 0, browser: bool = True, job: int | str | None = None) -> None:
    """Serve the viewer on 127.0.0.1 until interrupted, and print its address.

    Args:
        target: A profile, a folder of profiles, or a database that `parse` or `batch` wrote.
        port: By default, any that is free.
        browser: Whether to open the address in a browser, if the machine has a screen.
        job: Only this job of a batch, by its number, its name or its folder.
    """
    with _listening(port) as listener, temporary_folder() as folder:
        with results.open(target, job=job) as result:
            session = Session(result.database, result.chosen_job, folder, result.out_of_date)
        with session:
            token = secrets.token_urlsafe(24)
            address = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}"
            print(address, flush=True)
            if browser:
                _open(address, folder)
            # An access log would hold the token.
            settings = uvicorn.Config(
                application(session, token), log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=1
            )
            uvicorn.Server(settings).run([listener])


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on port {port}: {error}. Choose another with --port.") from error


def _open(address: str, folder: Path) -> None:
    """Through a file that only this user can read, since anyone can see a browser's command line."""
    has_screen = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))
    if has_screen:
        page = folder / "open.html"
        page.write_text(Markup('<meta http-equiv="refresh" content="0; url={}">').format(address))
        webbrowser.open(page.as_uri())
