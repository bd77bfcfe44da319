"""From a path to a database: discovery, the plan of stages, and the processes that run it."""
