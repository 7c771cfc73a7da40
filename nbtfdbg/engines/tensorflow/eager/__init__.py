"""Recording ops that run eagerly, outside any function.

`patches` shows each op to its thread's `log`, which follows it along a tree of the `nodes` that
were seen before. When a step ends, `publishing` hands it to the journal like a call of a function.
Its `EagerStep` can take it again from the nodes, and becomes a whole graph only if it is opened.
"""
