"""A program for each layer that Keras exports. It is made, trained and used in a small model."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from differential.library import keras, layers
from differential.program import add, program
from differential.programs.common import (
    batches,
    compiled,
    exports,
    fit,
    floats,
    fractions,
    integers,
    network,
    regression,
    train,
    words,
)


def vectors():
    return [floats(4)]


def sequences():
    return [floats(4, 2)]


def planes():
    return [floats(4, 4, 2)]


def volumes():
    return [floats(4, 4, 4, 2)]


def two_vectors():
    return vectors() + vectors()


def two_sequences():
    return sequences() + sequences()


def images():
    return [fractions(8, 8, 3) * 255]


def sounds():
    return [floats(64)]


def tokens():
    return [integers(5, 3)]


def padded_sequences():
    (x,) = sequences()
    x[::2, -1] = 0
    return [x]


@dataclass(frozen=True)
class Use:
    """`make` gets the exported class or function, and returns what is called on the inputs."""

    data: Callable
    make: Callable = lambda layer: layer()
    # A trainable layer goes in front, so that gradients pass through this one.
    has_gradient: bool = True


def given(data, *arguments, **keywords):
    return Use(data, lambda layer: layer(*arguments, **keywords))


def preprocessing(data, *arguments, **keywords):
    return Use(data, lambda layer: layer(*arguments, **keywords), has_gradient=False)


def adapted(data, **keywords):
    def make(kind):
        layer = kind(**keywords)
        layer.adapt(batches(*data()).map(lambda x: x))
        return layer

    return Use(data, make, has_gradient=False)


def attending(*arguments, **keywords):
    return Use(two_sequences, lambda layer: lambda pair: layer(*arguments, **keywords)(*pair))


def in_rnn(cell):
    return layers.RNN(cell(2))


def there_and_back(kind):
    layer = kind(5, 2)
    return lambda ids: layer(layer(ids), reverse=True)


def on_boxes(kind):
    def call(inputs):
        pictures, boxes, labels = inputs
        boxed = {"images": pictures, "bounding_boxes": {"boxes": boxes, "labels": labels}}
        return layer(boxed)["bounding_boxes"]["boxes"]

    layer = kind(3, bounding_box_format="xyxy")
    return layers.Lambda(call, output_shape=(3, 4))


def with_two_choices(attribute, **keywords):
    """These choose among a dozen layers that have programs of their own. Tracing them all would
    take half a minute, and there is no argument for fewer."""

    def make(kind):
        layer = kind(**keywords)
        setattr(layer, attribute, ["auto_contrast", "solarization"])
        return layer

    return Use(images, make, has_gradient=False)


USES = {
    "Activation": given(vectors, "gelu"),
    "ActivityRegularization": given(vectors, l1=0.01, l2=0.01),
    "AdditiveAttention": given(two_sequences, dropout=0.2),
    "AlphaDropout": given(vectors, 0.3),
    "Attention": given(two_sequences, use_scale=True),
    "AugMix": with_two_choices("_augment_layers", num_chains=1, chain_depth=1),
    "BatchNormalization": given(planes),
    "Bidirectional": Use(sequences, lambda layer: layer(layers.SimpleRNN(2))),
    "CategoryEncoding": preprocessing(tokens, 5, "count"),
    "Dense": given(vectors, 3, "relu", kernel_constraint="max_norm", kernel_regularizer="l2"),
    "Discretization": adapted(vectors, num_bins=3),
    "Dot": given(two_vectors, 1, normalize=True),
    "dot": Use(two_vectors, lambda function: functools.partial(function, axes=1)),
    "Dropout": given(vectors, 0.3),
    "EinsumDense": given(sequences, "abc,cd->abd", (4, 3), bias_axes="d"),
    "Embedding": given(tokens, 5, 2),
    "GaussianDropout": given(vectors, 0.3),
    "GaussianNoise": given(vectors, 0.3),
    "GroupNormalization": given(planes, 2),
    "GroupQueryAttention": attending(2, 2, 1),
    "HashedCrossing": preprocessing(lambda: [integers(5, 1), integers(5, 1)], 4, "one_hot"),
    "Hashing": preprocessing(lambda: [words(2)], 4),
    "IntegerLookup": adapted(tokens, output_mode="multi_hot"),
    "Lambda": given(vectors, tf.sin),
    "Masking": Use(
        padded_sequences,
        lambda layer: lambda x: layers.GlobalAveragePooling1D()(layer()(x)),
    ),
    "MaxNumBoundingBoxes": Use(
        lambda: [*images(), fractions(2, 4), integers(3, 2)], on_boxes, False
    ),
    "MelSpectrogram": preprocessing(sounds, 16, 8, num_mel_bins=3),
    "MultiHeadAttention": attending(2, 2, dropout=0.2),
    "Normalization": adapted(vectors),
    "Permute": given(sequences, (2, 1)),
    "Pipeline": Use(images, lambda layer: layer([layers.RandomFlip(), layers.Rescaling(2)]), False),
    "RandAugment": with_two_choices("_AUGMENT_LAYERS", num_ops=1),
    "RepeatVector": given(vectors, 2),
    "Rescaling": given(vectors, 0.5, 1.0),
    "Reshape": given(sequences, (-1, 4)),
    "ReversibleEmbedding": Use(tokens, there_and_back),
    "RNN": Use(sequences, lambda layer: layer(layers.SimpleRNNCell(2), go_backwards=True)),
    "SpectralNormalization": Use(vectors, lambda layer: layer(layers.Dense(3))),
    "StackedRNNCells": Use(
        sequences, lambda cells: layers.RNN(cells([layers.GRUCell(2), layers.SimpleRNNCell(2)]))
    ),
    "STFTSpectrogram": given(lambda: [floats(32, 1)], frame_length=8, frame_step=8),
    "StringLookup": adapted(lambda: [words(2)]),
    "TernaryDense": given(vectors, 3),
    "TextVectorization": adapted(lambda: [words(1) + " Ant, " + words(1)], output_mode="tf_idf"),
    "TimeDistributed": Use(sequences, lambda layer: layer(layers.Dense(2))),
}
for name in (
    *("ELU", "LeakyReLU", "PReLU", "ReLU", "Softmax", "Identity", "Flatten"),
    *("LayerNormalization", "RMSNormalization", "UnitNormalization"),
):
    USES[name] = given(sequences)
for name in ("Add", "Average", "Concatenate", "Maximum", "Minimum", "Multiply", "Subtract"):
    USES[name] = given(two_vectors)
    USES[name.lower()] = Use(two_vectors, lambda function: function)
for name in ("GRU", "LSTM", "SimpleRNN"):
    USES[name] = given(sequences, 2, dropout=0.2, return_sequences=True)
    USES[f"{name}Cell"] = Use(sequences, in_rnn)

for rank, data in enumerate((sequences, planes, volumes), 1):
    USES |= {
        f"AdaptiveAveragePooling{rank}D": given(data, 2),
        f"AdaptiveMaxPooling{rank}D": given(data, 2),
        f"AveragePooling{rank}D": given(data, 2),
        f"Conv{rank}D": given(data, 2, 2, padding="same"),
        f"Conv{rank}DTranspose": given(data, 1, 2, strides=2),
        f"ConvLSTM{rank}D": given(lambda rank=rank: [floats(2, *[3] * rank, 2)], 1, 2),
        f"Cropping{rank}D": given(data, 1),
        f"DepthwiseConv{rank}D": given(data, 2, depth_multiplier=2),
        f"GlobalAveragePooling{rank}D": given(data),
        f"GlobalMaxPooling{rank}D": given(data),
        f"MaxPooling{rank}D": given(data, 2),
        f"SeparableConv{rank}D": given(data, 2, 2),
        f"SpatialDropout{rank}D": given(data, 0.3),
        f"UpSampling{rank}D": given(data, 2),
        f"ZeroPadding{rank}D": given(data, 1),
    }

IMAGE_ARGUMENTS = {
    "AutoContrast": {},
    "CenterCrop": {"height": 4, "width": 4},
    "ContrastLimitedAdaptiveHistogramEqualization": {"tile_grid_size": (2, 2)},
    "CutMix": {},
    "Equalization": {"bins": 8},
    "MixUp": {},
    "Mosaic": {},
    "RandomBrightness": {"factor": 0.2},
    "RandomColorDegeneration": {"factor": 0.5},
    "RandomColorJitter": {"brightness_factor": 0.2, "contrast_factor": 0.2},
    "RandomContrast": {"factor": 0.2},
    "RandomCrop": {"height": 4, "width": 4},
    "RandomElasticTransform": {},
    "RandomErasing": {},
    "RandomFlip": {},
    "RandomGaussianBlur": {},
    "RandomGrayscale": {},
    "RandomHue": {"factor": 0.2},
    "RandomInvert": {"factor": 0.5},
    "RandomPerspective": {"scale": 0.2},
    "RandomPosterization": {"factor": 4},
    "RandomRotation": {"factor": 0.2},
    "RandomSaturation": {"factor": 0.2},
    "RandomSharpness": {"factor": 0.5},
    "RandomShear": {"x_factor": 0.2, "y_factor": 0.2},
    "RandomTranslation": {"height_factor": 0.2, "width_factor": 0.2},
    "RandomZoom": {"height_factor": 0.2},
    "Resizing": {"height": 4, "width": 6},
    "Solarization": {"addition_factor": 0.1, "threshold_factor": 0.5},
}
USES |= {name: preprocessing(images, **keywords) for name, keywords in IMAGE_ARGUMENTS.items()}


def model_around(export, use, arrays):
    inputs = [
        keras.Input(x.shape[1:], dtype="string" if x.dtype == object else x.dtype.name)
        for x in arrays
    ]
    hidden = [
        layers.Dense(x.shape[-1], use_bias=False)(x)
        if use.has_gradient and x.dtype == "float32"
        else x
        for x in inputs
    ]
    result = use.make(export)(hidden if len(hidden) > 1 else hidden[0])
    # The bound keeps training stable whatever the scale of the layer's output.
    bounded = layers.Activation("tanh")(layers.Rescaling(1 / 4)(result))
    return keras.Model(tuple(inputs), layers.Dense(1)(layers.Flatten()(bounded)))


def train_layer(export, use, trial):
    arrays = tuple(use.data())
    data = batches(arrays, floats(1))
    with trial.record():
        model = trial.keep(compiled(model_around(export, use, arrays)))
        fit(trial, model, data)
    fit(trial, model, data)
    trial.keep(model(tuple(map(tf.constant, arrays))))


# A class has one program, whatever number of names it has.
for export, name in {v: k for k, v in exports(layers).items() if k in USES}.items():
    function = functools.partial(train_layer, export, USES[name])
    add(f"layers/{name}", function, covers=(f"layers.{name}",))


class Doubling(layers.Layer):
    def call(self, x):
        return x * 2


@program(covers=("layers.Layer",))
def without_init(trial):
    with trial.record():
        fit(trial, trial.keep(compiled(network(Doubling()))), batches(*regression()))


class Gated(layers.Wrapper):
    def __init__(self, layer, floor, /, *, scale=1.0, **keywords):
        super().__init__(layer, **keywords)
        self.input_spec = layers.InputSpec(ndim=2)
        self.floor, self.scale = floor, scale

    def call(self, x):
        self.add_loss(0.01 * tf.reduce_mean(x * x))
        return x * (self.floor + self.scale * self.layer(x))


@program(covers=("layers.Wrapper", "layers.InputSpec", "layers.Input", "layers.InputLayer"))
def own_wrapper_with_a_loss(trial):
    with trial.record():
        gated = Gated(layers.Dense(3, "sigmoid"), 0.1, scale=0.5)
        model = keras.Sequential([layers.InputLayer((3,)), gated, layers.Dense(1)])
        fit(trial, trial.keep(compiled(model)), batches(*regression()))


@program(covers=("layers.serialize", "layers.deserialize"))
def from_a_config(trial):
    with trial.record():
        config = trial.keep(layers.serialize(layers.Dense(2, "relu")))
        model = compiled(network(layers.deserialize(config)))
        fit(trial, trial.keep(model), batches(*regression()))


@program
def stateful_rnn(trial):
    rnn = layers.SimpleRNN(2, stateful=True)
    model = keras.Sequential([keras.Input((4, 2), batch_size=5), rnn, layers.Dense(1)])
    train(trial, compiled(model), floats(4, 2), floats(1), batch_size=5)
    trial.keep(rnn.states)


@program
def masked_lstm(trial):
    ids = np.sort(integers(5, 3))[:, ::-1].copy()
    embedding = layers.Embedding(5, 2, mask_zero=True)
    model = keras.Sequential([keras.Input([3], dtype="int32"), embedding, layers.LSTM(1)])
    train(trial, compiled(model), batches(ids, floats(1)))


@program
def causal_attention(trial):
    x = keras.Input((4, 2))
    attended = layers.MultiHeadAttention(1, 2)(x, x, use_causal_mask=True)
    train(trial, compiled(keras.Model(x, attended)), batches(floats(4, 2), floats(4, 2)))


@program
def shared_layer(trial):
    x, shared = keras.Input([3]), layers.Dense(3, "tanh")
    model = keras.Model(x, layers.Dense(1)(shared(shared(x))))
    train(trial, compiled(model), batches(*regression()))
