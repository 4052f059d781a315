"""Mirror augmentation for genomic contact maps."""

from collections.abc import Mapping
from typing import Any

from shardmill.errors import UsageError, suggest

Tensors = Mapping[str, Any]


def mirror(
    inputs: Tensors,
    targets: Tensors,
    *,
    factors: str = "factorData",
    matrix: str = "out_matrixData",
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Reads one example's genomic window backwards: `dataset.map(shardmill.mirror)`, unbatched.

    `inputs[factors]` is reversed along axis 0, and the square `targets[matrix]` is reflected
    across its anti-diagonal: `new[i, j] = old[n-1-j, n-1-i]`.
    """
    import tensorflow as tf

    for argument, name, group in (("factors", factors, inputs), ("matrix", matrix, targets)):
        if name not in group:
            raise UsageError(
                f"mirror's {argument} is {name!r}, which is absent. {suggest(name, group)}"
            )
    shape = targets[matrix].shape
    if len(shape) not in (2, 3) or shape[0] != shape[1]:
        raise UsageError(
            f"{matrix!r} has the shape {tuple(shape)}, and mirror needs (n, n, channels). "
            "Apply it before batching."
        )
    reflected = tf.transpose(tf.reverse(targets[matrix], axis=[0, 1]), [1, 0, 2][: len(shape)])
    return {**inputs, factors: tf.reverse(inputs[factors], axis=[0])}, {
        **targets,
        matrix: reflected,
    }
