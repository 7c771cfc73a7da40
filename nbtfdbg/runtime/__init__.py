"""Planning and running a graph: the one executor, its observers, `Session` and `load`."""
