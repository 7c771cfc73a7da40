"""The functions behind `nbtfdbg.tf`, one file a family. `__all__` lists their top-level names."""
