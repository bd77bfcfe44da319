"""A module for each kind of answer. Its function `page` returns the Document."""


def job_title(root: str, job_id: int, name: str, among: int) -> str:
    """A job that lies at the root is stored as `.`, or `.#2`, and goes by the root's name."""
    name = root + name[1:] if name.partition("#")[0] == "." else name
    return f"Job {job_id} ({name})" if among > 1 else name
