"""Functions of a result that need a model of it: the replay, and why the device was idle."""
