"""The debugger's pictures as Matplotlib figures, for papers."""

from nbtfdbg.views.figures import heatmap, loss, op_timeline, tensor

__all__ = ["heatmap", "loss", "op_timeline", "tensor"]
