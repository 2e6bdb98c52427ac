"""Finding the operations of an exported graph that one output depends on."""

from collections.abc import Hashable, Iterable, Sequence


def find_dependencies(
    operations: Sequence[tuple[Iterable[Hashable], Iterable[Hashable]]], output: Hashable
) -> list[int]:
    """Return the ascending indices of the `operations` that the tensor `output` depends on.

    Args:
        operations: The input tensors and the output tensors of each operation, in topological order.
        output: A tensor's name or index, as in `operations`.
    """
    required_tensors, indices = {output}, []
    for index, (inputs, outputs) in reversed(list(enumerate(operations))):
        if not required_tensors.isdisjoint(outputs):
            required_tensors.update(inputs)
            indices.append(index)
    return indices[::-1]
