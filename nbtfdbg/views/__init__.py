"""Shows recordings as text, static HTML and figures. Nothing here analyses them."""
