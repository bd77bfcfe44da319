"""The lists in the library's answers."""

from typing import Any, TypeVar

import msgspec

from msprof_py.vocabulary.errors import UsageError

Row = TypeVar("Row")


class Rows(list[Row]):
    """A list of records that can become a table."""

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each record. The fields of a nested record become columns such as `a.b`."""
        try:
            import pandas
        except ImportError as error:
            raise UsageError("to_pandas needs pandas. Run: pip install pandas") from error
        return pandas.json_normalize(msgspec.to_builtins(list(self), builtin_types=(bytes,), enc_hook=str))
