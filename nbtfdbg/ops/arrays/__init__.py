"""Ops that make, move and pick elements, dense or not."""
