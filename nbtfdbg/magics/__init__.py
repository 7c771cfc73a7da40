"""The IPython extension: parses options, calls the API and displays the result."""
