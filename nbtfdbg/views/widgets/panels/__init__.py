"""What each panel asks of the kernel: plain functions of a subject and a selection."""
