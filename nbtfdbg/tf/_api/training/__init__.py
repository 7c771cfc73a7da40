"""Optimizers, schedules and summaries."""
