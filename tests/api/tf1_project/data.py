import numpy as np

SIZE = 6


def batch(seed, has_blank=False):
    """Noise, with a bright row or a bright column."""
    random = np.random.RandomState(seed)
    images, labels = random.rand(16, SIZE, SIZE, 1), random.randint(2, size=16)
    images[labels == 0, 2] += 3
    images[labels == 1, :, 2] += 3
    images[3] *= not has_blank
    return images, labels
