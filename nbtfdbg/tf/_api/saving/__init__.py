"""Checkpoints, graph files and SavedModels."""
