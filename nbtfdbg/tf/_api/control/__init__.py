"""Branches, loops, assertions and gradients."""
