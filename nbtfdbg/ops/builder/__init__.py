"""Adds ops to a graph, for gradient rules and for `nbtfdbg.tf`."""
