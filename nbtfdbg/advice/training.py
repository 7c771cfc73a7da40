"""Advice on training that stays finite and still goes wrong."""

from __future__ import annotations

from nbtfdbg.advice.dialects import ByDialect, Wording

WORDINGS: dict[str, Wording] = {
    # Arithmetic.
    "divide_in_floats": "Keep such values in float32: cast before dividing, and divide with /.",
    "cast_before_arithmetic": "Cast to float32 before this op, not after.",
    "float32_variables": ByDialect(
        "Keep the variables in float32 and cast them where they are used.",
        keras='Call keras.mixed_precision.set_global_policy("mixed_float16"), which keeps the '
        "weights in float32, and build the model again without a 16-bit dtype.",
    ),
    "wider_counter": "Count in int64, and add up in float64.",
    "dropout_rate": ByDialect(
        "`rate` is the share to drop and `keep_prob` the share to keep: check that one is not "
        "given for the other.",
        tf2="`rate` is the share to drop: tf.nn.dropout(x, rate=0.1) keeps 90%.",
        keras="`rate` is the share to drop: keras.layers.Dropout(0.1) keeps 90%.",
    ),
    "match_shapes": ByDialect(
        "Give both the same shape first, with tf.squeeze or tf.reshape.",
        keras="Give both the same shape first, with keras.ops.squeeze or keras.ops.reshape. In a "
        "loss, y_true must have the shape of y_pred.",
    ),
    # Variables that nothing trains.
    "remove_stop_gradient": ByDialect(
        "Remove it if they should learn. If not, make them with trainable=False.",
        keras="Remove it if they should learn. If not, set trainable=False on their layers and "
        "compile the model again.",
    ),
    "straight_through": ByDialect(
        "Use a smooth function in its place while training, or pass the gradient straight through: "
        "x + tf.stop_gradient(f(x) - x).",
        keras="Use a smooth function in its place while training, or pass the gradient straight "
        "through: x + keras.ops.stop_gradient(f(x) - x).",
    ),
    "train_all_variables": ByDialect(
        "Check the optimizer's var_list, and build it after all of the variables.",
        tf2="Give every variable to both tape.gradient and optimizer.apply_gradients.",
        keras="Set trainable=True on those layers, and compile the model again.",
    ),
    "connect_layers": "Check that each layer is given the output of the one before.",
    "run_update_ops": ByDialect(
        "Make the training op inside "
        "tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)), or fetch both.",
        tf2="Call the model with training=True in the training step.",
        keras="Pass training=training on to the layers that your own layers call.",
    ),
    "run_update": ByDialect(
        "An op does nothing until it is run: fetch it in the training loop.",
        tf2="Make this assignment in the training step, or call it from the training loop.",
        keras="Make this assignment in the model's train_step, or in a keras.callbacks.Callback.",
    ),
    "run_training_op": ByDialect(
        "Fetch the training op too: sess.run([loss, train_op], ...).",
        tf2="Pass the gradients to optimizer.apply_gradients in the training step.",
        keras="Train with model.fit. A train_step of your own must apply its gradients.",
    ),
    "advance_schedule": ByDialect(
        "Pass it to the optimizer: minimize(loss, global_step=...).",
        tf2="Increment it in the training step, or compute the rate from optimizer.iterations.",
        keras="Give the optimizer a schedule as its learning_rate, such as "
        "keras.optimizers.schedules.ExponentialDecay.",
    ),
    "initialize_once": ByDialect(
        "Run the initializer once, before the loop.",
        tf2="Give the variables their first values once, before the loop.",
        keras="Build the model or load its weights once, before training.",
    ),
    "compile_again": "Call compile again after the change, and before fit.",
    "setting_as_variable": "A number that changes during training must be kept in a variable.",
    "pass_training": "Call the model with training=True in the training step, and have your own "
    "layers pass training on.",
    "track_variable": ByDialect(
        "Give it to the optimizer with the other variables.",
        tf2="Give it to both tape.gradient and optimizer.apply_gradients.",
        keras="Make it with self.add_weight in a layer's build method.",
    ),
    # Layers.
    "find_lost_signal": "Check its axis, and the size of that axis: to normalise a single number, "
    "or to average what was just normalised, leaves a constant.",
    "normalise_other_axis": "Normalise over an axis that has several values, project to more "
    "features first, or remove the normalisation.",
    "larger_batches": "Use batches of 16 examples or more, or a layer normalisation in its place.",
    "preprocess_as_pretrained": ByDialect(
        "Preprocess the inputs as they were when those layers were trained.",
        "Preprocess the inputs as they were when those layers were trained. Each model in "
        "keras.applications has a preprocess_input for that.",
    ),
    "rescaled_before_pretrained": "Give the inputs the scale that they had when those layers were "
    "trained. Some models, such as EfficientNet, rescale by themselves and take pixels up to 255.",
    "check_layer": "Check its arguments against the range and the axes of its input, or remove it.",
    "dropout_before_output": "Move the dropout before the last layer, or remove it.",
    # Gradients.
    "avoid_squashing": ByDialect(
        "Use ReLU or a gated cell, or add residual connections or normalisation.",
        keras='Use activation="relu" or keras.layers.LSTM, or add residual connections or '
        "keras.layers.LayerNormalization.",
    ),
    "shorten_memory": ByDialect(
        "Mask any padding, shorten the sequences, or pool the outputs of all steps.",
        keras="Mask any padding, shorten the sequences, or give the layer return_sequences=True "
        "and follow it with keras.layers.GlobalMaxPooling1D.",
    ),
    "larger_initial_weights": ByDialect(
        "Start from weights of about 1/sqrt(inputs), or add residual connections.",
        keras='Build the model again with kernel_initializer="he_normal", or add residual '
        "connections.",
    ),
    "find_skipped_gradient": "Keep this op's input away from where its slope is infinite, as "
    "sqrt and log are at 0. Train a few steps without skipping any to see the element.",
    "clip_exploding_gradient": ByDialect(
        "Start from smaller or orthogonal weights, and clip with tf.clip_by_global_norm.",
        keras="Give the optimizer clipnorm=1.0, and build the model again with smaller weights or "
        'kernel_initializer="orthogonal".',
    ),
    "scale_loss": ByDialect(
        "It may be too small for 16 bits: scale the loss up, and the gradients down again.",
        keras="It may be too small for 16 bits: wrap the optimizer in "
        "keras.optimizers.LossScaleOptimizer.",
    ),
    "find_zero_factor": (
        "Look there for a factor or a mask that is 0, or a clip that everything exceeds."
    ),
    # Losses and labels.
    "pass_logits": ByDialect(
        "Give the loss the input of the {activation}, with no activation.",
        keras="Take the {activation} off the output layer, and give the loss from_logits=True.",
    ),
    "loss_from_logits": ByDialect(
        "Use a loss that takes logits, or apply a softmax or a sigmoid first.",
        keras='Give the loss from_logits=True, or the output layer activation="softmax" or '
        '"sigmoid".',
    ),
    "sigmoid_for_one_output": ByDialect(
        "Name the axis that holds the choices. For one output, use a sigmoid and its loss.",
        keras='Name the axis that holds the choices. For one output, use activation="sigmoid" and '
        "keras.losses.BinaryCrossentropy.",
    ),
    "softmax_over_axis": "Name the axis that holds the choices, with axis={axis}.",
    "softmax_over_classes": "Take the softmax over the classes, with axis=-1.",
    "swap_labels_and_logits": ByDialect(
        "Pass them by name: labels=y, logits=output.",
        tf2="A loss takes the labels first, and then the model's output.",
        keras="A loss takes the labels first: loss(y_true, y_pred).",
    ),
    "labels_from_zero": ByDialect(
        "Number the labels from 0, or raise the depth.",
        keras="Number the labels from 0, or give the output layer and any one-hot encoding one "
        "more class.",
    ),
    "labels_as_distributions": ByDialect(
        "Make each row one-hot, or divide it by its sum. If several classes can hold at once, use "
        "tf.nn.sigmoid_cross_entropy_with_logits.",
        keras="Make each row one-hot, or divide it by its sum. If several classes can hold at "
        'once, use activation="sigmoid" and keras.losses.BinaryCrossentropy.',
    ),
    "unit_for_each_class": ByDialect(
        "Give the model {count} outputs, and use tf.nn.sparse_softmax_cross_entropy_with_logits.",
        keras='Give the last layer {count} units and activation="softmax", and use '
        'loss="sparse_categorical_crossentropy".',
    ),
    "binary_labels": "Map the labels to 0 and 1.",
    "check_labels": "Check how the labels are made, and shuffle data that is sorted by class.",
    "linear_output": ByDialect(
        "Leave the output layer without an activation, or scale the targets to its range.",
        keras="Give the output layer activation=None, or scale the targets to its range.",
    ),
    "negate_loss": (
        "Change its sign: an error is minimised as it is, and a log-likelihood negated."
    ),
    "subtract_gradient": ByDialect(
        "Subtract the gradient, and keep the learning rate positive.",
        keras="Keep the learning_rate positive, and give the optimizer the gradients without "
        "negating them.",
    ),
    "bound_loss": (
        "Check the sign of each term, and bound or normalise whatever is being maximised."
    ),
    "head_for_classes": ByDialect(
        "Give the scores, with no activation, to tf.nn.softmax_cross_entropy_with_logits_v2.",
        keras='End the model with activation="softmax", and use loss="categorical_crossentropy".',
    ),
    "head_for_numbered_classes": ByDialect(
        "Give the scores, with no activation, to tf.nn.sparse_softmax_cross_entropy_with_logits.",
        keras='End the model with activation="softmax", and use '
        'loss="sparse_categorical_crossentropy".',
    ),
    "head_for_yes_or_no": ByDialect(
        "Give the scores, with no activation, to tf.nn.sigmoid_cross_entropy_with_logits.",
        keras='End the model with activation="sigmoid", and use loss="binary_crossentropy".',
    ),
    "head_for_quantities": ByDialect(
        "Leave the output without an activation, and minimise the mean squared error. If the "
        "labels number classes, give the model one output for each.",
        keras='End the model with activation=None, and use loss="mean_squared_error". If the '
        "labels number classes, give the last layer one unit for each.",
    ),
    "match_output_shape": "Give the last layer one unit for each target. A recurrent layer before "
    "it needs return_sequences=False, and an image needs flattening or pooling.",
    "error_metric": 'Use a metric for quantities, such as metrics=["mean_absolute_error"].',
    "accuracy_by_name": ByDialect(
        "Use the accuracy that is made for these labels.",
        "Use the metric for these labels: keras.metrics.BinaryAccuracy for yes or no, "
        "keras.metrics.CategoricalAccuracy for one-hot rows, or "
        "keras.metrics.SparseCategoricalAccuracy for numbered classes.",
    ),
    "set_mode": 'Give the callback mode="{mode}".',
    # Data.
    "advance_batches": "Check that the generator or the index moves on after each batch.",
    "shuffle_together": "Shuffle inputs and labels together, with one permutation, or after the "
    "datasets are zipped. Check that both are read, sorted and filtered in the same order.",
    "shuffle_examples": ByDialect(
        "Shuffle the examples before each pass.",
        keras="Give fit shuffle=True, or shuffle a dataset with a buffer as large as the data.",
    ),
    "remove_outliers": "Drop those rows, or replace the values with a usual one before training.",
    "mask_padding": ByDialect(
        "Pass the lengths of the sequences or a mask, or put the padding in front.",
        keras="Give the embedding mask_zero=True, or begin with keras.layers.Masking, or put the "
        "padding in front.",
    ),
    "check_vocabulary": "Build the vocabulary from the training text, make it larger, and clean "
    "and split the text in the same way in both places.",
    "scale_to_generator": "Scale the real examples to the range {low} to {high}.",
    # Training against validation.
    "preprocess_alike": "Preprocess both in the same way, with the statistics of the training set.",
    "shuffle_before_split": ByDialect(
        "Shuffle the examples before splitting them, or split each class.",
        keras="Shuffle the examples before splitting them. validation_split takes the last rows, "
        "and does so before fit shuffles.",
    ),
    "split_before_shuffle": "Split first and shuffle only the training set, or give shuffle "
    "reshuffle_each_iteration=False before take and skip.",
    "set_momentum": "Give the batch normalisation momentum={momentum}, and train again.",
    "steadier_batches": "Use larger, shuffled batches, and no dropout before a normalisation.",
    "same_in_inference": "Check what the model does differently when training is False.",
    "same_labels": "Check that inputs and labels are shuffled together, and that both sets number "
    "their classes in the same way.",
    "regularise": "Stop earlier, or add data, augmentation, dropout or weight decay.",
    # Rates and scales.
    "set_rate": ByDialect(
        "Use a learning rate of {rate}.",
        keras="Give the optimizer learning_rate={rate}, and train from fresh weights.",
    ),
    "set_optimizer": "Give the optimizer {name}={value}.",
    "set_penalty": "Lower its factor to {factor}, and train from fresh weights.",
    "slower_decay": "Let the learning rate decay over the whole of training. A schedule counts "
    "steps, not epochs.",
    "lower_schedule": "Check what the schedule returns: it should not pass the rate that works.",
    "rescale_once": "Rescale only once: either in the data or in the model.",
    "standardise_targets": "Standardise the targets, and undo that on the predictions.",
    "lower_rate_tenfold": ByDialect(
        "Lower the learning rate{from_rate} tenfold or more.",
        keras="Compile with an optimizer whose learning_rate is lowered{from_rate} tenfold or "
        "more, and train from fresh weights.",
    ),
    "raise_rate": ByDialect(
        "Raise the learning rate{from_rate}, and check any schedule or clipping.",
        keras="Raise the optimizer's learning_rate{from_rate}, and check any schedule, clipnorm or "
        "clipvalue.",
    ),
    "lower_penalty": ByDialect(
        "Lower its coefficient, until it is a small part of the loss.",
        keras="Lower the coefficient of the regularizer or of the added loss, until it is a small "
        "part of the loss, and build the model again.",
    ),
    "train_longer": ByDialect(
        "Train for longer, and check that inputs and labels are shuffled together.",
        keras="Train for more epochs, and check that inputs and labels are shuffled together.",
    ),
    "check_pairs": "Check that inputs and labels are shuffled together, and that the inputs hold "
    "what the labels depend on. Then see whether the model can fit a single batch.",
    "noisy_labels": "If the labels are mostly noise, as counts of rare events are, that may be "
    "all that there is to learn. If not, give the model better inputs.",
    "check_batches": ByDialect(
        "Check how batches are filled and preprocessed, and which array is fed here.",
        tf2="Check how batches are filled and preprocessed, and which array is passed here.",
        keras="Check how the inputs are made and preprocessed, and which array is given to fit.",
    ),
    "standardise_features": ByDialect(
        "Standardise each feature, once: subtract its mean and divide by its deviation.",
        keras="Standardise each feature, once: begin the model with a keras.layers.Normalization "
        "that is adapted to the data, or for images with keras.layers.Rescaling.",
    ),
    "scale_initial_weights": ByDialect(
        "Draw them with a deviation of about {deviation:.2g}, which is 1/sqrt(inputs), or use "
        "tf.glorot_uniform_initializer().",
        tf2="Draw them with a deviation of about {deviation:.2g}, which is 1/sqrt(inputs), or use "
        "tf.keras.initializers.GlorotUniform().",
        keras='Build the model again with kernel_initializer="glorot_uniform", or with another '
        "whose deviation is about {deviation:.2g}, which is 1/sqrt(inputs).",
    ),
    # Units.
    "relu_when_hidden": ByDialect(
        "Put tf.nn.relu after each hidden layer.",
        keras='Give the hidden layers activation="relu".',
    ),
    "units_died": ByDialect(
        "They died in training: lower the learning rate, and standardise the data. "
        "tf.nn.leaky_relu cannot die.",
        keras="They died in training: lower the optimizer's learning_rate, standardise the data, "
        "and build the model again. keras.layers.LeakyReLU cannot die.",
    ),
    "units_began_dead": ByDialect(
        "Start the biases at 0, and centre the layer's input. tf.nn.leaky_relu cannot die.",
        keras='Build the model again with bias_initializer="zeros", and centre the layer\'s input. '
        "keras.layers.LeakyReLU cannot die.",
    ),
    "shrink_activation_input": ByDialect(
        "Bring its input to a size of about 1: standardise the data, start from smaller weights, "
        "or lower the learning rate.",
        keras="Bring its input to a size of about 1: standardise the data with "
        "keras.layers.Normalization, start from smaller weights, or lower the optimizer's "
        "learning_rate.",
    ),
    "random_initial_weights": ByDialect(
        "Start from random weights, such as tf.glorot_uniform_initializer().",
        tf2="Start from random weights, such as tf.keras.initializers.GlorotUniform().",
        keras="Build the model again with random weights, as from "
        'kernel_initializer="glorot_uniform" or embeddings_initializer="uniform".',
    ),
}
