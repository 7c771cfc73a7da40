"""Training again from a kept state, with and without one change.

A `Bench` takes a loop's kept `batches` through `copies` of its step, which `changes` rewrite, and
scores each on its `tasks`. It spends `work`, which is counted and not timed.
"""
