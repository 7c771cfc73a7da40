"""Pictures of graphs, for the explorer, its SVG export and the static card alike.

An `Exploration` chooses ops, a `Folding` gathers them into scopes, a `Scene` lays the boxes out,
`marks` says what a run adds to each box, and `drawing` makes SVG elements of all that.
"""
