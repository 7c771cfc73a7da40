"""A recording as one file. docs/saving.md defines the format, which every later version reads."""
