from importlib.util import find_spec

from msprof_py.vocabulary.errors import UsageError


def command() -> None:
    """Serve every analysis to a coding agent, over the Model Context Protocol on stdin and stdout.

    \b
    Example, which registers it with Claude Code:
      claude mcp add msprof-py -- msprof-py mcp
    """
    if not find_spec("mcp"):
        raise UsageError("this command needs the library mcp. In a clone, run: pip install '.[mcp]'")
    from msprof_py.agents.server import serve

    serve()
