"""Faults that leave every value finite.

`check` picks the training series and applies the `rules` in the `registry` to the `evidence` on
each: its loss, and a few replayed steps. `completion` computes a loss that such a step left out,
`sample` reads the step, and `objective` finds what its loss compares. `structure` answers what the
graph alone can.
"""
