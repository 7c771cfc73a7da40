"""From a recording's statistics and replays to findings.

`screening` picks the runs worth replaying. `origins` walks back from a bad element by the single
steps of `causes`. `nonfinite`, `errors` and `harmless` put the result into words.
`silent` looks for faults that stay finite, and `verdict` gathers it all.
"""
