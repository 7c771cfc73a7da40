"""Faults that leave every value finite.

`check` applies the `rules` in the `registry` to the `evidence` on each training loop: its loss, a
few replayed steps (`sample`), and the `model` on each of those, which `graph_model` works out.
"""
