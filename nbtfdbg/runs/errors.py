"""The error of asking a recording for what it cannot give."""


class NotKeptError(LookupError):
    """A run's values, or some of its statistics, are no longer in the recording."""
