"""Near-duplicate images: copies, video frames, and one object at several exposures.

Images are compared by the gradients of a thumbnail, which ignore gain and offset. A distance counts
relative to that of an image's 12th neighbour in its class, so parts that all look alike under a
fixed camera are not duplicates of each other.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse.csgraph import connected_components

from patchwire.model.batches import map_in_threads
from patchwire.model.preprocessing.resize import resize_images

_THUMBNAIL_SIDE = 12
_NEIGHBOUR_COUNT = 12
_MIN_DUPLICATE_FRACTION = 0.5
_LOOSE_RATIO, _STRICT_RATIO, _REPEAT_RATIO = 0.7, 0.4, 0.3  # of the distance to the last neighbour
_SCENE_DISTANCE, _REPEAT_DISTANCE = 0.63, 0.2  # correlations of 0.8 and 0.98
_MAX_LINK_DISTANCE = 0.8  # a correlation of 0.68
_MIN_SCENE_CORE_FRACTION = 0.9
_MAX_GROUP_FRACTION, _SPLIT_GROUP_FRACTION = 2 / 3, 1 / 6  # of a class
_MAX_BLOCK_SIZE, _PARTITION_COUNT = 1024, 2  # bound the search to linear time


def hash_images(images: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each image's pixels."""
    return np.frombuffer(b"".join(hashlib.sha256(i.tobytes()).digest()[:8] for i in images), "<u8")


def find_groups(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a group index for each image, which its near-duplicates share.

    The groups depend on neither the order of ``images`` nor the number of exact copies.
    """
    _, first_indices, inverse = np.unique(hash_images(images), True, True)
    groups = np.arange(len(first_indices))
    for indices in iterate_classes(labels[first_indices]):
        descriptors = _compute_descriptors(images[first_indices[indices]])
        groups[indices] = indices[_group_class(descriptors)]
    return groups[inverse]


def find_repeats(
    images: np.ndarray, labels: np.ndarray, references: np.ndarray, reference_labels: np.ndarray
) -> np.ndarray:
    """Return a mask of the ``images`` that nearly equal one of ``references`` in their class."""
    is_repeat = np.zeros(len(images), bool)
    for indices in iterate_classes(labels):
        if not (is_reference := reference_labels == labels[indices[0]]).any():
            continue
        descriptors = _compute_descriptors(np.r_[images[indices], references[is_reference]])
        for block in _iterate_blocks(descriptors):
            queries, candidates = block[block < len(indices)], block[block >= len(indices)]
            if len(queries) and len(candidates):
                distances, _ = _find_neighbours(descriptors[queries], descriptors[candidates])
                limits = np.minimum(_REPEAT_RATIO * distances[:, -1], _REPEAT_DISTANCE)
                is_repeat[indices[queries]] |= distances[:, 0] < limits
    return is_repeat


def iterate_classes(labels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of each class that has any."""
    order = np.argsort(labels, kind="stable")
    return filter(len, np.split(order, np.bincount(labels).cumsum()[:-1]))


def _compute_descriptors(images: np.ndarray) -> np.ndarray:
    rows, columns = (min(length, _THUMBNAIL_SIDE) for length in images.shape[1:3])

    def compute_batch(start: int) -> np.ndarray:
        batch = images[start : start + batch_size]
        thumbnails = resize_images(batch, (rows, columns)).mean(axis=3, dtype=np.float32)
        gradients = np.hstack([np.diff(thumbnails, axis=a).reshape(len(batch), -1) for a in (1, 2)])
        # The square root keeps a few strong edges from outweighing the texture.
        gradients = np.sign(gradients) * np.sqrt(abs(gradients))
        return gradients / np.linalg.norm(gradients, axis=1, keepdims=True).clip(1e-6)

    batch_size = 2**20 // images[0].size + 1
    starts = range(0, len(images), batch_size)
    return np.concatenate(list((map_in_threads if len(starts) > 1 else map)(compute_batch, starts)))


def _iterate_blocks(descriptors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the leaves of random projection trees: blocks of indices of similar descriptors."""
    rng = np.random.default_rng(0)
    tree_count = _PARTITION_COUNT if len(descriptors) > _MAX_BLOCK_SIZE else 1
    pending = [np.arange(len(descriptors))] * tree_count
    while pending:
        if len(block := pending.pop()) <= _MAX_BLOCK_SIZE:
            yield block
        else:
            direction = np.subtract(*descriptors[rng.choice(block, 2, replace=False)])
            pending += np.array_split(block[np.argsort(descriptors[block] @ direction)], 2)


def _find_neighbours(queries: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and indices of each query's nearest ``candidates``, nearest first."""
    count = min(_NEIGHBOUR_COUNT, len(candidates) * 2 // 3) + 1
    distances = queries @ (-2 * candidates.T) + 2
    indices = np.argpartition(distances, count - 1, axis=1)[:, :count]
    distances = np.take_along_axis(distances, indices, axis=1)
    order = np.argsort(distances, axis=1)
    distances = np.take_along_axis(distances, order, axis=1)
    return np.sqrt(distances.clip(0)), np.take_along_axis(indices, order, axis=1)


def _group_class(descriptors: np.ndarray) -> np.ndarray:
    """Return, for each descriptor, the index of the first member of its group."""
    image_count, block_edges = len(descriptors), []
    radii = np.full(image_count, np.inf)
    for block in _iterate_blocks(descriptors):
        distances, neighbours = _find_neighbours(descriptors[block], descriptors[block])
        radii[block] = np.minimum(radii[block], distances[:, -1])
        block_edges.append((block.repeat(distances.shape[1]), block[neighbours], distances))
    *endpoints, distances = (
        np.concatenate(arrays, axis=None) for arrays in zip(*block_edges, strict=True)
    )
    edges, max_size = np.array(endpoints), _MAX_GROUP_FRACTION * image_count

    def find_links(ratio: float) -> np.ndarray:
        return distances < np.minimum(ratio * radii[edges].min(axis=0), _MAX_LINK_DISTANCE)

    # The looser ratio also links independent images of one style, so the class must show that it
    # consists of duplicates before that applies.
    is_linked = find_links(_STRICT_RATIO) & (edges[0] != edges[1])
    if len(np.unique(edges[:, is_linked])) >= _MIN_DUPLICATE_FRACTION * image_count:
        is_linked = find_links(_LOOSE_RATIO)

    # A long run of frames of one scene contains all its own neighbours, so has no small ratios.
    is_near = distances < _SCENE_DISTANCE
    scenes = _find_components(edges[:, is_near], image_count)
    sizes, core_sizes = np.bincount(scenes), np.bincount(scenes, radii < _SCENE_DISTANCE)
    is_scene = (core_sizes >= _MIN_SCENE_CORE_FRACTION * sizes) & (sizes <= max_size)
    is_linked |= is_near & is_scene[scenes[edges[0]]]

    groups = _find_components(edges[:, is_linked], image_count)
    if (is_oversized := np.bincount(groups)[groups] > max(max_size, 1)).any():
        # No split could leave a chain through most of the class whole. Cut its longest links.
        subsets = DisjointSet(np.flatnonzero(is_oversized).tolist())
        is_linked &= is_oversized[edges[0]]
        for pair in edges.T[is_linked][np.argsort(distances[is_linked], kind="stable")].tolist():
            if sum(map(subsets.subset_size, pair)) <= _SPLIT_GROUP_FRACTION * image_count:
                subsets.merge(*pair)
        for members in map(list, subsets.subsets()):
            groups[members] = min(members)
    return groups


def _find_components(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Return the lowest node of each node's connected component."""
    graph = sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), (node_count, node_count))
    components = connected_components(graph, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]


def select_groups(
    labels: np.ndarray, groups: np.ndarray, target_counts: np.ndarray, max_fraction: float
) -> np.ndarray:
    """Return a mask of whole groups with about ``target_counts`` images of each class.

    The images must be in random order. No group exceeds ``max_fraction`` of its class.
    """
    selected = []
    for indices in iterate_classes(labels):
        remaining_count = target_counts[labels[indices[0]]]
        ids, first_indices, sizes = np.unique(groups[indices], True, return_counts=True)
        # A large group's first image comes early. This key is uniform whatever the group's size.
        keys = -sizes * np.log1p(-(first_indices + 0.5) / len(indices))
        order = [i for i in np.argsort(keys) if sizes[i] <= max_fraction * len(indices)]
        selected_indices: list[int] = []
        for index in order:
            # Skipping to a group that fits would select mostly outliers, which have no duplicates.
            if remaining_count <= 0 or (selected_indices and sizes[index] >= 2 * remaining_count):
                break
            selected_indices.append(index)
            remaining_count -= sizes[index]
        selected += ids[selected_indices].tolist()
    return np.isin(groups, selected)
