"""The programs' data and scores.

A data set is `x, y, x_val, y_val`, shuffled and in raw units. A score comes with that of the best
constant prediction, and is at most 1.
"""

import numpy as np
from sklearn import datasets, metrics


def _split(rng, x, y):
    x, y = (a.astype("float32" if a.dtype.kind == "f" else "int32") for a in (x, y))
    train, held_out = np.split(rng.permutation(len(x)), [len(x) * 3 // 4])
    return x[train], y[train], x[held_out], y[held_out]


def _in_mixed_units(rng, x):
    return (x + rng.uniform(1, 5, x.shape[1])) * 10 ** rng.uniform(0, 3, x.shape[1])


def digits(seed, shape=(64,)):
    """Ten classes of 8 x 8 images, with pixels from 0 to 255."""
    x, y = datasets.load_digits(return_X_y=True)
    return _split(np.random.default_rng(seed), x.reshape(-1, *shape) * 255 / 16, y)


def tumours(seed):
    return _split(np.random.default_rng(seed), *datasets.load_breast_cancer(return_X_y=True))


def wines(seed):
    return _split(np.random.default_rng(seed), *datasets.load_wine(return_X_y=True))


def irises(seed):
    return _split(np.random.default_rng(seed), *datasets.load_iris(return_X_y=True))


def rings(seed, classes=2):
    """Concentric classes in a plane, which no straight line parts."""
    rng = np.random.default_rng(seed)
    y, angle = rng.integers(0, classes, 1200), rng.uniform(0, 2 * np.pi, 1200)
    x = rng.normal(0.4 + y, 0.17)[:, None] * np.c_[np.cos(angle), np.sin(angle)]
    return _split(rng, _in_mixed_units(rng, x), y)


def customers(seed, shares=(0.5, 0.5), noise=0.01, rows=1400):
    """Twelve columns. `shares` are those of the classes, and `noise` that of random labels."""
    rng = np.random.default_rng(seed)
    x, y = datasets.make_classification(
        rows, 12, n_informative=6, n_classes=len(shares), weights=list(shares), flip_y=noise,
        class_sep=1.4, random_state=seed,
    )  # fmt: skip
    return _split(rng, _in_mixed_units(rng, x), y)


def symptoms(seed):
    """Ten columns, and five labels of which any number hold."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1200, 10))
    y = x @ rng.normal(size=(10, 5)) + rng.normal(0, 0.4, (1200, 5)) > 0.3
    return _split(rng, _in_mixed_units(rng, x), y)


def yields(seed, unit=1.0):
    """Six columns, and a target of about 14 units that is far from linear in them."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1200, 6))
    y = 11.5 + 3 * np.abs(x[:, 0]) + 2 * x[:, 1] * x[:, 2] + x[:, 3] + rng.normal(0, 0.3, 1200)
    return _split(rng, _in_mixed_units(rng, x), y * unit)


def prices(seed):
    """Eight columns, and a skewed target of about 200,000."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1200, 8))
    y = np.exp(12.2 + 0.13 * x @ rng.normal(size=8) + rng.normal(0, 0.05, 1200))
    return _split(rng, _in_mixed_units(rng, x), y)


def visits(seed):
    """Five columns, and a count."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1200, 5))
    y = rng.poisson(np.exp(1.2 + x @ [0.5, -0.4, 0.3, 0, 0])).astype(float)
    return _split(rng, _in_mixed_units(rng, x), y)


def temperatures(seed):
    """Twelve readings in kelvins, and the one that comes three later."""
    rng = np.random.default_rng(seed)
    phase = rng.uniform(0, 7, (1000, 1)) + rng.uniform(0.4, 0.7, (1000, 1)) * np.arange(15)
    series = 285 + 8 * np.sin(phase) + rng.normal(0, 0.5, phase.shape)
    return _split(rng, series[:, :12, None], series[:, 14])


def gestures(seed):
    """Sixteen readings of three sensors, which swing at one of four speeds."""
    rng = np.random.default_rng(seed)
    y = rng.integers(0, 4, 1000)
    phase = 0.4 * (y[:, None, None] + 1) * np.arange(16)[:, None] + rng.uniform(0, 7, (1000, 1, 3))
    return _split(rng, 512 + 200 * np.sin(phase) + rng.normal(0, 40, phase.shape), y)


def reviews(seed, classes=2, shortest=6):
    """Up to 14 tokens below 120, padded at the end with zeros."""
    rng = np.random.default_rng(seed)
    topics, y = rng.dirichlet(np.full(119, 0.4), classes), rng.integers(0, classes, 1000)
    x = np.stack([1 + rng.choice(119, 14, p=topics[topic]) for topic in y])
    return _split(rng, x * (np.arange(14) < rng.integers(shortest, 15, (1000, 1))), y)


def sentences(seed, classes):
    """`reviews`, as strings."""
    x, y, x_val, y_val = reviews(seed, classes)
    x, x_val = ([" ".join(f"w{t}" for t in row if t) for row in rows] for rows in (x, x_val))
    return np.array(x, object), y, np.array(x_val, object), y_val


def ratings(seed):
    """Pairs of one of 40 users and one of 30 films, with about 1 to 5 stars."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, [40, 30], (2400, 2))
    taste = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30))
    return _split(rng, x, 3 + 0.6 * taste[x[:, 0], x[:, 1]] + rng.normal(0, 0.2, 2400))


def standardize(train, held_out):
    mean, deviation = train.mean(0), train.std(0)
    return (train - mean) / deviation, (held_out - mean) / deviation


def accuracy(outputs, labels, threshold=0.5):
    """`outputs` has a last axis of classes, or else one number for each label."""
    outputs = np.asarray(outputs)
    if outputs.size == labels.size:
        guesses = outputs.reshape(labels.shape) > threshold
    else:
        guesses = outputs.argmax(-1)
    commonest = np.max([np.mean(labels == label, 0) for label in np.unique(labels)], 0)
    return float(np.mean(guesses == labels)), float(commonest.mean())


def auc(outputs, labels):
    return float(metrics.roc_auc_score(labels, np.nan_to_num(np.ravel(outputs)))), 0.5


def r_squared(outputs, targets):
    errors = np.asarray(outputs, float).reshape(targets.shape) - targets
    return float(1 - np.mean(errors**2) / targets.var(0, float).mean()), 0.0
