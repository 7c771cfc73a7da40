"""Ops that have made no NaN or Inf yet, and can. `search.py` tells how they are found."""
