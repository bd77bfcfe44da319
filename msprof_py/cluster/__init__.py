"""Many projects at once: batch runs, and what only a look across ranks can tell."""
