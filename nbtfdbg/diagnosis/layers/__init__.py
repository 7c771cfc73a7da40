"""Each layer's output, gradient, weights and update over a training run, sampled by replay."""
