"""Maps token prefixes to pool slots with a trie, and evicts the least recently used first."""

from collections import OrderedDict
from dataclasses import dataclass, field


@dataclass(eq=False, slots=True)
class Node:
    token: int
    slot: int
    parent: "Node | None"
    users: int = 0
    children: dict[int, "Node"] = field(default_factory=dict)


class PrefixCache:
    def __init__(self, slots: int) -> None:
        self._root = Node(-1, -1, None)
        self.slots = slots
        self._free = list(range(slots - 1, -1, -1))
        # Paths are released leaf first, so the oldest idle node is always a leaf.
        self._idle: OrderedDict[Node, None] = OrderedDict()

    @property
    def available(self) -> int:
        return len(self._free) + len(self._idle)

    def grow(self, extra: int) -> None:
        self._free += reversed(range(self.slots, self.slots + extra))
        self.slots += extra

    def slots_needed(self, tokens: list[int]) -> int:
        """Return how many of the available slots these tokens would take up."""
        node = self._root
        for depth, token in enumerate(tokens):
            child = node.children.get(token)
            if child is None or not child.users:
                return len(tokens) - depth
            node = child
        return 0

    def extend(self, path: list[Node], tokens: list[int]) -> int:
        """Add the tokens to a held path, and return how many of them were already there."""
        node, known = path[-1] if path else self._root, 0
        for token in tokens:
            child = node.children.get(token)
            if child is None:
                child = node.children[token] = Node(token, self._take_slot(), node)
            else:
                known += 1
                self._idle.pop(child, None)
            child.users += 1
            path.append(child)
            node = child
        return known

    def release(self, path: list[Node]) -> None:
        for node in reversed(path):
            node.users -= 1
            if not node.users:
                self._idle[node] = None

    def _take_slot(self) -> int:
        if self._free:
            return self._free.pop()
        node, _ = self._idle.popitem(last=False)
        assert node.parent is not None
        del node.parent.children[node.token]
        return node.slot
