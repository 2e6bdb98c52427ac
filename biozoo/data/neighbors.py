"""Nearest neighbors by cosine distance, in time that is close to linear in the number of vectors."""

import numpy as np

# Up to this many vectors, every pair is compared.
MAX_EXACT_COUNT = 3000
_CELL_SIZE = 192
_PROBE_COUNT = 5
_BLOCK_ELEMENTS = 2**18


def find_nearest_neighbors(vectors: np.ndarray, neighbor_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (N, k) of each unit vector's nearest neighbors, and their ascending distances (N, k).

    Above MAX_EXACT_COUNT the search is approximate: k-means divides the vectors into cells, and each vector is compared
    with the members of the cells nearest to it. `vectors` must be in random order, since the first ones are the sample.
    A neighbor that does not exist has an infinite distance.
    """
    probed_cells = _assign_cells(vectors) if len(vectors) > MAX_EXACT_COUNT else np.zeros((len(vectors), 1), int)
    neighbors = np.zeros((len(vectors), neighbor_count + 1), np.int64)
    similarities = np.full(neighbors.shape, -np.inf, np.float32)
    order = np.argsort(probed_cells.ravel(), kind="stable")
    for probes in np.split(order, np.flatnonzero(np.diff(probed_cells.ravel()[order])) + 1):
        queries, probe_ranks = np.divmod(probes, probed_cells.shape[1])
        members = queries[probe_ranks == 0][:MAX_EXACT_COUNT]  # The limit bounds the cost of a degenerate cell.
        if not len(members):
            continue
        columns, cell_similarities = _search_all_pairs(vectors, queries, vectors[members], neighbor_count + 1)
        cell_similarities[members[columns] == queries[:, None]] = -np.inf
        merged_neighbors = np.hstack([neighbors[queries], members[columns]])
        best, similarities[queries] = _pop_largest(
            np.hstack([similarities[queries], cell_similarities]), neighbor_count + 1
        )
        neighbors[queries] = np.take_along_axis(merged_neighbors, best, axis=1)
    return neighbors[:, :-1], 1 - similarities[:, :-1]


def _assign_cells(vectors: np.ndarray) -> np.ndarray:
    """Return the indices (N, _PROBE_COUNT) of the k-means centroids that are nearest to each vector."""
    centroids = vectors[: len(vectors) // _CELL_SIZE]
    sample = np.arange(len(vectors) // 8)
    for _ in range(2):
        cells = _search_all_pairs(vectors, sample, centroids, 1)[0][:, 0]
        centroids = np.zeros_like(centroids)
        np.add.at(centroids, cells, vectors[: len(sample)])
        centroids /= np.linalg.vector_norm(centroids, axis=1, keepdims=True) + 1e-9
    return _search_all_pairs(vectors, np.arange(len(vectors)), centroids, _PROBE_COUNT)[0]


def _search_all_pairs(
    vectors: np.ndarray, queries: np.ndarray, targets: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and values of the `count` largest products of each of `vectors[queries]` with `targets`."""
    block_size = max(1, _BLOCK_ELEMENTS // len(targets))
    results = [
        _pop_largest(vectors[queries[start : start + block_size]] @ targets.T, count)
        for start in range(0, len(queries), block_size)
    ]
    return np.vstack([indices for indices, _ in results]), np.vstack([values for _, values in results])


def _pop_largest(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns and values of each row's `count` largest elements, and overwrite those with -inf.

    For a small `count`, repeating `argmax` is several times as fast as `argpartition`.
    """
    rows = np.arange(len(matrix))
    columns = np.empty((len(matrix), count), np.int64)
    values = np.empty((len(matrix), count), matrix.dtype)
    for rank in range(count):
        columns[:, rank] = matrix.argmax(axis=1)
        values[:, rank] = matrix[rows, columns[:, rank]]
        matrix[rows, columns[:, rank]] = -np.inf
    return columns, values
