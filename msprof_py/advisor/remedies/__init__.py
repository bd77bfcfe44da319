"""The remedies, each by platform. One that names a function, flag or variable says where that was checked."""

from dataclasses import KW_ONLY, dataclass

from msprof_py.results.program import Platform


@dataclass(frozen=True)
class Remedy:
    """Words in braces are filled in by `case.remedy`."""

    anywhere: str
    """For the platforms that have no wording of their own."""
    _: KW_ONLY
    ascend: str | None = None
    cuda: str | None = None
    rocm: str | None = None
    source: str | None = None
    """The project and the file that show that its names exist, and that they can be used together."""

    def on(self, platform: Platform) -> str:
        own = {"ascend": self.ascend, "cuda": self.cuda, "rocm": self.rocm}.get(platform)
        return self.anywhere if own is None else own
