"""Healthy training programs, and faults to plant in them, for `benchmarks/verdicts.py`."""
