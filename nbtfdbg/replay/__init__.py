"""From a stored state to a `Trace`, and from a trace to the elements behind a value."""
