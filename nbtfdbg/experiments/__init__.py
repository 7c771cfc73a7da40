"""Questions that are answered by comparing runs, or by running one again with changes."""
