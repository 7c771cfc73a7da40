"""Variables, optimizers, tables and random streams."""
