"""A change that was tried, as a change to the user's source."""
