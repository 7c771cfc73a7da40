"""Recording, replay and diagnosis."""
