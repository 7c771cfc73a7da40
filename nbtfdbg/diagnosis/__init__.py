"""From a recording's statistics and replays to findings.

`nonfinite` accounts for NaN, Inf and errors, `training` looks for faults that stay finite, and
`verdict` gathers both into a `Report`.
"""
