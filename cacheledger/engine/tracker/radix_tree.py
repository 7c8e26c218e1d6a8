"""A radix tree over cache keys. Nodes begin and end on pages, as an engine's do."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeAlias, TypeVar

IntArray: TypeAlias = "array[int]"
V = TypeVar("V")


class CacheKey(NamedTuple):
    """What the cache matches on. It need not equal the model's input."""

    elements: IntArray
    """An `array("q")`, with one element for each token unless `offsets` says otherwise."""
    namespace: Hashable = None
    """Keys match only within one namespace, such as a salt and an adapter."""
    offsets: "IntArray | None" = None
    """For a trace of blocks or chunks: the token at which each element starts, then the total."""

    def token_at(self, element: int) -> int:
        return element if self.offsets is None else self.offsets[element]

    def element_at(self, token: int) -> int:
        return token if self.offsets is None else bisect_right(self.offsets, token) - 1


@dataclass(slots=True, eq=False, repr=False)
class RadixNode(Generic[V]):
    parent: "RadixNode[V] | None"
    edge: Hashable
    start: int
    elements: IntArray
    offsets: "IntArray | None"
    value: V
    pages: IntArray = field(default_factory=lambda: array("q"))
    """The engine's id for each page. Empty if the engine never reported them."""
    children: "dict[Hashable, RadixNode[V]]" = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.start + len(self.elements)

    def token_range(self) -> tuple[int, int]:
        return (self.start, self.end) if self.offsets is None else (self.offsets[0], self.offsets[-1])


def common_prefix_length(left: IntArray, right: IntArray) -> int:
    """Finds the length by binary search on slices, which is much faster than a loop over elements."""
    low, high = 0, min(len(left), len(right))
    if left[:high] == right[:high]:
        return high
    while high - low > 1:
        middle = (low + high) // 2
        if left[low:middle] == right[low:middle]:
            low = middle
        else:
            high = middle
    return low


class RadixTree(Generic[V]):
    """Positions count key elements. `duplicate` gives the upper half of a split node its value."""

    def __init__(self, page_size: int, blank: V, duplicate: Callable[[V], V]) -> None:
        self.page_size = page_size
        self.root = RadixNode(None, None, 0, array("q"), None, blank)
        self._duplicate = duplicate

    def match(self, key: CacheKey, limit: int) -> tuple[list[RadixNode[V]], int]:
        """Returns the nodes along the key, and the matched length. The match may end inside the last node."""
        size = self.page_size
        limit = min(limit, len(key.elements)) // size * size
        path: list[RadixNode[V]] = []
        node, reached = self.root, 0
        while reached == node.end and reached < limit:
            child = node.children.get(self._edge(key, reached))
            if child is None:
                break
            node = child
            path.append(node)
            reached += (
                common_prefix_length(node.elements, key.elements[reached : min(node.end, limit)])
                // size
                * size
            )
        return path, reached

    def split(self, node: RadixNode[V], position: int) -> RadixNode[V]:
        """Cuts a node strictly inside. Returns the new upper half; `node` stays as the lower."""
        assert node.parent is not None
        cut = position - node.start
        offsets = None if node.offsets is None else node.offsets[: cut + 1]
        upper = RadixNode(
            node.parent, node.edge, node.start, node.elements[:cut], offsets, self._duplicate(node.value)
        )
        upper.pages, node.pages = node.pages[: cut // self.page_size], node.pages[cut // self.page_size :]
        node.parent.children[node.edge] = upper
        node.parent, node.start, node.elements = upper, position, node.elements[cut:]
        node.offsets = None if node.offsets is None else node.offsets[cut:]
        node.edge = node.elements[: self.page_size].tobytes()
        upper.children[node.edge] = node
        return upper

    def grow(self, parent: RadixNode[V], key: CacheKey, end: int, value: V) -> RadixNode[V]:
        """Adds the key's elements from the parent's end to `end`, where the tree has none."""
        start = parent.end
        offsets = None if key.offsets is None else key.offsets[start : end + 1]
        node = RadixNode(parent, self._edge(key, start), start, key.elements[start:end], offsets, value)
        parent.children[node.edge] = node
        return node

    def add_twin(self, node: RadixNode[V], edge: tuple[Hashable, int], value: V) -> RadixNode[V]:
        """Adds a leaf with the same parent and elements. `edge` is its namespace and a unique number."""
        assert node.parent is not None
        twin = node.parent.children[edge] = RadixNode(
            node.parent, edge, node.start, node.elements, None, value
        )
        return twin

    def merge_twin(self, twin: RadixNode[V], blank: V) -> RadixNode[V]:
        """Detaches a twin of one page. Returns the node that its key matches, which is added if missing."""
        assert isinstance(twin.edge, tuple)
        page, parent = twin.elements.tobytes(), self.remove(twin)
        edge = page if twin.start else (twin.edge[0], page)
        return parent.children.setdefault(
            edge, RadixNode(parent, edge, twin.start, twin.elements, None, blank)
        )

    def remove(self, leaf: RadixNode[V]) -> RadixNode[V]:
        """Detaches a leaf, and returns its parent."""
        parent, leaf.parent = leaf.parent, None
        assert parent is not None
        del parent.children[leaf.edge]
        return parent

    def nodes(self) -> list[RadixNode[V]]:
        """Returns every node except the root, parents before children."""
        found = list(self.root.children.values())
        for node in found:
            found.extend(node.children.values())
        return found

    def key_of(self, node: RadixNode[V]) -> CacheKey:
        """Returns the key from the root to the end of the node."""
        path = [node]
        while (parent := path[-1].parent) is not None and parent is not self.root:
            path.append(parent)
        edge = path[-1].edge
        assert isinstance(edge, tuple)
        return CacheKey(array("q", b"".join(each.elements for each in reversed(path))), edge[0])

    def _edge(self, key: CacheKey, position: int) -> Hashable:
        page = key.elements[position : position + self.page_size].tobytes()
        return page if position else (key.namespace, page)
