from nbtfdbg.advice.dialects import Dialect
from nbtfdbg.advice.wordings import worded


def advice_of(holder):
    """The fix of an explanation or an error, as a TF1 program is told it."""
    return worded(holder.fix, Dialect.TF1)
