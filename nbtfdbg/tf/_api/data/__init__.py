"""Images, strings and examples."""
