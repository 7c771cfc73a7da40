"""What the families of ops share: base classes, shape rules and explanations."""
