"""The store of runs: their statistics and states, the memory budget, and what was checked."""
