"""What makes the library's answers pleasant at a prompt and in a notebook."""

from importlib import import_module
from typing import Any, ClassVar, TypeVar

import msgspec

from msprof_py.errors import UsageError

Row = TypeVar("Row")
_FIELDS_IN_REPR = 5


class Rows(list[Row]):
    """A list of records that can become a table."""

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each record. The fields of a nested record become columns such as `a.b`."""
        try:
            import pandas
        except ImportError as error:
            raise UsageError("to_pandas needs pandas. Run: pip install pandas") from error
        return pandas.json_normalize(msgspec.to_builtins(list(self), builtin_types=(bytes,), enc_hook=str))


class Shown(msgspec.Struct):
    """An answer that `print` shows as its command would, and a notebook as a page."""

    PAGE: ClassVar[str]
    """The module of `present.pages` whose function `page` turns the answer into a document."""

    def __repr__(self) -> str:
        values = [(name, getattr(self, name)) for name in self.__struct_fields__]
        plain = [f"{name}={value!r}" for name, value in values if isinstance(value, str | int | float)]
        lists = [f"{name}: {len(value):,}" for name, value in values if isinstance(value, list) and value]
        return f"<{type(self).__name__} {', '.join([*plain[:2], *lists][:_FIELDS_IN_REPR])}>"

    # The renderers are imported by name: they lie above every answer, and cost time to load.
    def document(self) -> Any:
        return import_module(f"msprof_py.present.pages.{self.PAGE}").page(self)

    def __str__(self) -> str:
        return str(import_module("msprof_py.present.terminal").as_text(self.document()))

    def _repr_html_(self) -> str:
        return str(import_module("msprof_py.present.html").as_cell(self.document()))
