"""What `tensorflow.python.autograph` offers for building graphs: its `utils`."""

from nbtfdbg.autograph import utils

__all__ = ["utils"]
