"""Variables, their scopes and initializers, and tables."""
