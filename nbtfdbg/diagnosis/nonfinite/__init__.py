"""Where a NaN, an Inf or an error began, and why."""
