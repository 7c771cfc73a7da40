"""Writing and reading tfdbg dumps."""
