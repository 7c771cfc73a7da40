"""The geometry of a window that slides over the rows and columns of an NHWC image."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Window:
    """Each field has one entry for the height and one for the width.

    `padding` gives the number of pixels before and after the image.
    """

    size: tuple[int, int]
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))

    def __post_init__(self) -> None:
        if min(*self.size, *self.strides, *self.dilations) < 1:
            raise ValueError(f"Sizes, strides and dilations must be positive in {self}.")
        if min(*self.padding[0], *self.padding[1]) < 0:
            raise ValueError(f"Padding must not be negative in {self}.")

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        """How many positions the window takes down and across an image: none if it does not fit."""
        return self._positions(0, height), self._positions(1, width)

    def output_shape(self, image_shape: tuple[int, ...], channels: int) -> tuple[int, ...]:
        """The shape of a result that has `channels` values for each position in each image."""
        if len(image_shape) != 4:
            raise ValueError(f"Images must have 4 dimensions, not the shape {image_shape}.")
        return (image_shape[0], *self.output_size(*image_shape[1:3]), channels)

    def _positions(self, axis: int, length: int) -> int:
        span = (self.size[axis] - 1) * self.dilations[axis] + 1
        return max((length + sum(self.padding[axis]) - span) // self.strides[axis] + 1, 0)


def check_gradient(grad_shape: tuple[int, ...], output_shape: tuple[int, ...]) -> None:
    """Kernels trust shapes, so a gradient that does not fit its output is refused here."""
    if grad_shape != output_shape:
        raise ValueError(f"The gradient has shape {grad_shape}, but the output {output_shape}.")
