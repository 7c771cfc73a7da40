"""A program for each loss that Keras exports, and for each family of its metrics."""

import functools

import numpy as np
import tensorflow as tf
from differential.library import keras, losses, metrics
from differential.program import add, program
from differential.programs.common import (
    FEATURES,
    batches,
    compiled,
    exports,
    floats,
    fractions,
    integers,
    network,
    regression,
    train,
)

CLASSES = 3


# A task gives a model and its labels.
def numbers():
    return network(outputs=CLASSES), floats(CLASSES)


def amounts():
    return network(outputs=CLASSES, activation="softplus"), fractions(CLASSES)


def flags():
    return network(activation="sigmoid"), integers(2, 1).astype("float32")


def one_hot():
    labels = np.eye(CLASSES, dtype="float32")[integers(CLASSES)]
    return network(outputs=CLASSES, activation="softmax"), labels


def classes():
    return network(outputs=CLASSES, activation="softmax"), integers(CLASSES)


def embeddings():
    model, labels = network(outputs=CLASSES), integers(2)
    model.add(keras.layers.UnitNormalization())
    return model, labels


def transcripts():
    model = network(outputs=5 * CLASSES)
    model.add(keras.layers.Reshape((5, CLASSES)))
    return model, 1 + integers(CLASSES - 1, 2)


# Each class, with the function that computes the same, which is used as a metric beside it.
LOSSES = {
    "BinaryCrossentropy": (flags, "binary_crossentropy"),
    "BinaryFocalCrossentropy": (flags, "binary_focal_crossentropy"),
    "CategoricalCrossentropy": (one_hot, "categorical_crossentropy"),
    "CategoricalFocalCrossentropy": (one_hot, "categorical_focal_crossentropy"),
    "CategoricalGeneralizedCrossEntropy": (classes, "categorical_generalized_cross_entropy"),
    "CategoricalHinge": (one_hot, "categorical_hinge"),
    "Circle": (embeddings, "circle"),
    "CosineSimilarity": (numbers, "cosine_similarity"),
    "CTC": (transcripts, "ctc"),
    "Dice": (flags, "dice"),
    "Hinge": (flags, "hinge"),
    "Huber": (numbers, "huber"),
    "KLDivergence": (one_hot, "kl_divergence"),
    "LogCosh": (numbers, "log_cosh"),
    "MeanAbsoluteError": (numbers, "mean_absolute_error"),
    "MeanAbsolutePercentageError": (amounts, "mean_absolute_percentage_error"),
    "MeanSquaredError": (numbers, "mean_squared_error"),
    "MeanSquaredLogarithmicError": (amounts, "mean_squared_logarithmic_error"),
    "Poisson": (amounts, "poisson"),
    "SparseCategoricalCrossentropy": (classes, "sparse_categorical_crossentropy"),
    "SparseCategoricalFocalCrossentropy": (classes, "sparse_categorical_focal_crossentropy"),
    "SquaredHinge": (flags, "squared_hinge"),
    "Tversky": (flags, "tversky"),
}
FUNCTION_ARGUMENTS = {"categorical_generalized_cross_entropy": {"q": 0.5}}


def train_with_loss(name, task, function, trial):
    model, labels = task()
    arguments = FUNCTION_ARGUMENTS.get(function, {})
    metric = metrics.MeanMetricWrapper(getattr(losses, function), function, **arguments)
    compiled(model, loss=getattr(losses, name)(), metrics=[metric])
    train(trial, model, batches(floats(FEATURES), labels))


for name in exports(losses):
    if name in LOSSES:
        task, function = LOSSES[name]
        covers = (f"losses.{name}", f"losses.{function}", "metrics.MeanMetricWrapper")
        add(
            f"losses/{name}",
            functools.partial(train_with_loss, name, task, function),
            covers=covers,
        )

# Metrics do not act on one another, so that several share a program.
METRICS = {
    "errors": (
        amounts,
        """MeanAbsoluteError MeanAbsolutePercentageError MeanSquaredError LogCoshError Poisson
        MeanSquaredLogarithmicError RootMeanSquaredError CosineSimilarity""",
    ),
    "correlations": (
        numbers,
        """R2Score ConcordanceCorrelation PearsonCorrelation concordance_correlation
        pearson_correlation""",
    ),
    "binary": (
        flags,
        "Accuracy BinaryAccuracy binary_accuracy BinaryCrossentropy Hinge SquaredHinge BinaryIoU",
    ),
    "counts": (flags, "TruePositives TrueNegatives FalsePositives FalseNegatives Precision Recall"),
    "curves": (
        flags,
        "AUC PrecisionAtRecall RecallAtPrecision SensitivityAtSpecificity SpecificityAtSensitivity",
    ),
    "one_hot": (
        one_hot,
        """CategoricalAccuracy categorical_accuracy TopKCategoricalAccuracy CategoricalHinge
        top_k_categorical_accuracy CategoricalCrossentropy KLDivergence F1Score FBetaScore
        OneHotIoU OneHotMeanIoU""",
    ),
    "classes": (
        classes,
        """SparseCategoricalAccuracy sparse_categorical_accuracy SparseTopKCategoricalAccuracy
        sparse_top_k_categorical_accuracy SparseCategoricalCrossentropy IoU MeanIoU""",
    ),
}
TASK_LOSSES = {
    flags: "binary_crossentropy",
    one_hot: "categorical_crossentropy",
    classes: "sparse_categorical_crossentropy",
}
METRIC_ARGUMENTS = {
    "IoU": {"num_classes": CLASSES, "target_class_ids": [0, 1], "sparse_y_pred": False},
    "MeanIoU": {"num_classes": CLASSES, "sparse_y_pred": False},
    "OneHotIoU": {"num_classes": CLASSES, "target_class_ids": [0, 1]},
    "OneHotMeanIoU": {"num_classes": CLASSES},
    "PrecisionAtRecall": {"recall": 0.5},
    "RecallAtPrecision": {"precision": 0.5},
    "SensitivityAtSpecificity": {"specificity": 0.5},
    "SpecificityAtSensitivity": {"sensitivity": 0.5},
}


def make_metric(name):
    export = getattr(metrics, name)
    if isinstance(export, type):
        return export(**METRIC_ARGUMENTS.get(name, {}))
    return metrics.MeanMetricWrapper(export, f"function_{name}")


def train_with_metrics(task, names, trial):
    model, labels = task()
    compiled(model, loss=TASK_LOSSES.get(task, "mse"), metrics=list(map(make_metric, names)))
    train(trial, model, batches(floats(FEATURES), labels))


for family, (task, text) in METRICS.items():
    names = [name for name in text.split() if hasattr(metrics, name)]
    covers = tuple(f"metrics.{name}" for name in names)
    add(f"metrics/{family}", functools.partial(train_with_metrics, task, names), covers=covers)


class Quartic(losses.Loss):
    def call(self, labels, predictions):
        return tf.reduce_mean((labels - predictions) ** 4, axis=-1) / 100


class LargestError(metrics.Metric):
    def __init__(self):
        super().__init__(name="largest")
        self.largest = self.add_weight(name="most", shape=(), initializer="zeros")
        self.total, self.mean = metrics.Sum(), metrics.Mean()

    def update_state(self, labels, predictions, sample_weight=None):
        errors = tf.abs(labels - predictions)
        self.largest.assign(tf.maximum(self.largest, tf.reduce_max(errors)))
        self.total.update_state(errors)
        self.mean.update_state(errors)

    def result(self):
        return {"largest": self.largest, "total": self.total.result(), "mean": self.mean.result()}


@program(covers=("losses.Loss", "metrics.Metric", "metrics.Sum", "metrics.Mean"))
def own_loss_and_metric(trial):
    train(trial, compiled(loss=Quartic(), metrics=[LargestError()]), batches(*regression()))


@program
def from_logits_with_smoothing(trial):
    loss = losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1, reduction="sum")
    data = batches(floats(FEATURES), one_hot()[1])
    train(trial, compiled(network(outputs=CLASSES), loss=loss), data)


@program
def ignored_class(trial):
    model, labels = classes()
    labels[::3] = -1
    loss = losses.SparseCategoricalCrossentropy(ignore_class=-1)
    train(trial, compiled(model, loss=loss), batches(floats(FEATURES), labels))
