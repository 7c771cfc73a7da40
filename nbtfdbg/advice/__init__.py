"""The words for each `Fix`, in the dialect that the program is written in."""
