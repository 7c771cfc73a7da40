"""Losses that score the true classes and a random sample of the others."""

from __future__ import annotations

from typing import Any, NamedTuple

from nbtfdbg.graph import dtypes
from nbtfdbg.graph.operation import Tensor
from nbtfdbg.ops.builder import build
from nbtfdbg.ops.builder.build import apply, convert, name_scope
from nbtfdbg.tf._api.math.products import matmul
from nbtfdbg.tf._api.math.random_ops import get_seed
from nbtfdbg.tf._api.nn import cross_entropy
from nbtfdbg.tf._api.nn.embeddings import embedding_lookup


class Candidates(NamedTuple):
    sampled_candidates: Tensor
    true_expected_count: Tensor
    sampled_expected_count: Tensor


def _sampler(op_type: str) -> Any:
    def sample(
        true_classes: Any,
        num_true: int,
        num_sampled: int,
        unique: bool,
        range_max: int,
        seed: int | None = None,
        name: str | None = None,
    ) -> Candidates:
        """Draws `num_sampled` classes from `range(range_max)`."""
        sizes = {"num_true": num_true, "num_sampled": num_sampled, "range_max": range_max}
        attrs: dict[str, Any] = {key: int(size) for key, size in sizes.items()}
        attrs["seed"], attrs["seed2"] = get_seed(seed)
        return Candidates(*apply(op_type, true_classes, unique=bool(unique), name=name, **attrs))

    return sample


uniform_candidate_sampler = _sampler("UniformCandidateSampler")
log_uniform_candidate_sampler = _sampler("LogUniformCandidateSampler")


def _labels_and_logits(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int,
    sampled_values: Any,
    remove_accidental_hits: bool,
    partition_strategy: str,
    name: str | None,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Each row has the example's true classes first, and then the sampled ones."""
    with name_scope(name, "compute_sampled_logits", [weights, biases, inputs, labels]):
        inputs, labels = convert(inputs), build.cast(convert(labels), dtypes.int64)
        if sampled_values is None:
            sampled_values = log_uniform_candidate_sampler(
                labels, num_true, num_sampled, True, num_classes, seed
            )
        sampled, true_counts, sampled_counts = (apply("StopGradient", x) for x in sampled_values)
        sampled = build.cast(sampled, dtypes.int64)

        def rows(table: Any, classes: Tensor) -> Tensor:
            return build.cast(embedding_lookup(table, classes, partition_strategy), inputs.dtype)

        def corrected(scores: Tensor, classes: Tensor, counts: Tensor) -> Tensor:
            return scores + rows(biases, classes) - apply("Log", build.cast(counts, inputs.dtype))

        true_scores = apply("Sum", apply("ExpandDims", inputs, 1) * rows(weights, labels), -1)
        true_logits = corrected(true_scores, labels, true_counts)
        scores = matmul(inputs, rows(weights, sampled), transpose_b=True)
        logits = corrected(scores, sampled, sampled_counts)
        if remove_accidental_hits:
            is_hit = apply("Any", apply("Equal", apply("ExpandDims", labels, -1), sampled), 1)
            logits = apply("SelectV2", is_hit, inputs.dtype.base_dtype.min, logits)
        targets = [apply("OnesLike", true_logits) / num_true, build.zeros_like(logits)]
        return apply("ConcatV2", targets, 1), apply("ConcatV2", [true_logits, logits], 1)


def nce_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = False,
    partition_strategy: str = "mod",
    name: str | None = "nce_loss",
) -> Tensor:
    """The noise-contrastive loss of each example."""
    targets, logits = _labels_and_logits(
        *(weights, biases, labels, inputs, num_sampled, num_classes, num_true, sampled_values),
        *(remove_accidental_hits, partition_strategy, name),
    )
    losses = cross_entropy.sigmoid_cross_entropy_with_logits(targets, logits, "sampled_losses")
    return apply("Sum", losses, 1)


def sampled_softmax_loss(
    weights: Any,
    biases: Any,
    labels: Any,
    inputs: Any,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: Any = None,
    remove_accidental_hits: bool = True,
    partition_strategy: str = "mod",
    name: str | None = "sampled_softmax_loss",
    seed: int | None = None,
) -> Tensor:
    """The cross-entropy of each example over its true classes and the sampled ones."""
    targets, logits = _labels_and_logits(
        *(weights, biases, labels, inputs, num_sampled, num_classes, num_true, sampled_values),
        *(remove_accidental_hits, partition_strategy, name, seed),
    )
    return cross_entropy.softmax_cross_entropy_with_logits(targets, logits)
