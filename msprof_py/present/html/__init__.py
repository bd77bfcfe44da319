"""A Document as an HTML page that opens offline, or as a notebook cell. Names from a profile stay text."""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path
from types import UnionType
from typing import NamedTuple

import jinja2
import msgspec
from markupsafe import Markup, escape

from msprof_py import __version__, units
from msprof_py.present import charts, findings
from msprof_py.present.document import Block, Chart, Document, Table, Tracks
from msprof_py.present.html import drawing, tables
from msprof_py.present.html.scripts import joined

_FOLDER = Path(__file__).parent
_TABLE_BYTES_IN_PAGE = 2_500_000
_TABLE_BYTES_IN_CELL = 300_000


class Application(NamedTuple):
    """What the viewer adds to a page."""

    head: Markup
    script: Path


def as_page(document: Document, application: Application | None = None) -> str:
    own = joined(_FOLDER / "page.js", *([application.script] if application else []))
    scripts = [*(drawing.library() if _has(document, Chart) else ()), f'"use strict";\n{{\n{own}}}']
    digests = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    return _render(
        "page.html", document, _TABLE_BYTES_IN_PAGE, scripts=scripts, digests=digests, application=application
    )


def as_fragment(document: Document) -> str:
    """For a page that has the styles and the scripts already. It holds no charts."""
    return _render("document.html", document, _TABLE_BYTES_IN_PAGE, scripts=[""], is_fragment=True)


def as_cell(document: Document) -> str:
    """Without charts it is plain HTML, styled only within itself. With charts it is the page, in a frame."""
    if _has(document, Chart | Tracks):
        frame = '<iframe sandbox="allow-scripts" title="{}" srcdoc="{}" style="width: 100%; height: 720px; border: 0">'
        return str(Markup(f"{frame}</iframe>").format(document.title, as_page(document)))
    return _render("document.html", document, _TABLE_BYTES_IN_CELL, scripts=[])


def _blocks(document: Document) -> list[Block]:
    sections = (section for chapter in document.chapters for section in chapter.sections if section)
    return [block for section in sections for block in section.blocks]


def _has(document: Document, kind: type | UnionType) -> bool:
    return any(isinstance(block, kind) for block in _blocks(document))


def _render(template: str, document: Document, table_bytes: int, **more: object) -> str:
    room = tables.room_for_each([block for block in _blocks(document) if isinstance(block, Table)], table_bytes)
    page = environment().get_template(template).render(document=document, room=room, **more)
    # A file name that is not UTF-8 comes with surrogates, which can be neither written nor sent to a notebook.
    return page.encode(errors="replace").decode()


def _prose(text: str) -> Markup:
    """Sentences set a command or a name between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<samp>\1</samp>", str(escape(units.printable(text)))))


@cache
def environment(*folders: Path) -> jinja2.Environment:
    """For the templates here, and for those of other `folders` that use them."""
    options = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True, "undefined": jinja2.StrictUndefined}
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader([_FOLDER, *folders]), **options)  # type: ignore[arg-type]
    environment.globals |= {"version": __version__, "units": units, "colours": charts.colours, "is_fragment": False}
    environment.globals |= {
        "findings": findings,
        "tables": tables,
        "drawing": drawing,
        "enumerate": enumerate,
        "zip": zip,
    }
    environment.policies["json.dumps_kwargs"] = {}  # Bokeh depends on the order of keys
    environment.filters |= {"kind": lambda block: type(block).__name__, "prose": _prose, "plain": msgspec.to_builtins}
    return environment
