"""Writing in place. Nodes never change, so a write gives a tensor's memory a new node, and views follow."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

from feedline.core.errors import TraceError
from feedline.core.origin import Origin
from feedline.graph.node import Node, next_serial


class State(NamedTuple):
    node: Node
    doubt: Origin | None = None  # A write that may or may not have changed it.


# Inside a branch: how each memory stood before the branch first changed it.
_before: ContextVar["dict[Memory, State] | None"] = ContextVar("before", default=None)


class Memory:
    """An array that owns its values."""

    __slots__ = ("is_contiguous", "overlaps", "serial", "state")

    def __init__(self, node: Node, is_contiguous: bool = False) -> None:
        self.state = State(node)
        self.is_contiguous = is_contiguous or node.spec.rank < 2  # Whether NumPy's surely would be.
        self.overlaps: list[Memory] = []
        self.serial = next_serial()

    @property
    def memory(self) -> "Memory":
        return self

    @property
    def node(self) -> Node:
        """Good for its shape. For its values, `read`."""
        return self.state.node

    def may_share(self, other: "Place") -> None:
        """NumPy gives a view here or a copy, by layout or by data. A write to one puts the other in doubt."""
        self.overlaps.append(other.memory)
        other.memory.overlaps.append(self)

    def read(self) -> Node:
        if self.state.doubt:
            raise TraceError(
                f"this {self.node.spec} may share its memory with an array that is written to here:\n"
                f"  {self.state.doubt}\nWhether it changes too depends on the layout or the branch taken.",
                "Write to a copy, y = y.copy(), or to this array itself.",
            )
        return self.node

    def write(self, node: Node) -> None:
        self.become(State(node))
        seen, waiting = {self}, list(self.overlaps)
        while waiting:
            if (other := waiting.pop()) not in seen and not other.state.doubt:
                seen.add(other)
                other.become(State(other.node, Origin.here()))
                waiting += other.overlaps

    def become(self, state: State) -> None:
        if (before := _before.get()) is not None:
            before.setdefault(self, self.state)
        self.state = state


class View:
    """Some of another array's values, or all of them in another shape."""

    __slots__ = ("base", "is_contiguous", "memory", "node", "put", "seen", "show")

    def __init__(
        self, base: "Place", show: Callable[[Node], Node], put: Callable[[Node, Node], Node] | None,
        is_contiguous: bool,
    ) -> None:  # fmt: skip
        """`show(base)` is the view. `put(base, values)` is the base once they are written, if they may be."""
        self.base, self.show, self.put, self.is_contiguous = base, show, put, is_contiguous
        self.memory: Memory = base.memory
        self.node, self.seen = show(base.read()), self.memory.node

    def read(self) -> Node:
        current, stale = self.memory.read(), []
        place: Place = self
        while isinstance(place, View) and place.seen is not current:
            stale.append(place)
            place = place.base
        for view in reversed(stale):
            view.node, view.seen = view.show(view.base.node), current
        return self.node

    def write(self, node: Node) -> None:
        written: list[tuple[View, Node]] = []
        place: Place = self
        while isinstance(place, View):
            if place.put is None:
                raise TraceError(
                    f"this {self.node.spec} is read-only, as it is in NumPy: its entries share their memory.",
                    "Write to a copy: x = x.copy()",
                )
            written.append((place, node))
            node, place = place.put(place.base.read(), node), place.base
        place.write(node)
        for view, values in written:
            view.node, view.seen = values, node


Place: TypeAlias = Memory | View


@contextlib.contextmanager
def set_aside() -> Iterator[dict[Memory, State]]:
    """Undo, on leaving, the writes to arrays that exist already. Gives a dict, which then has them."""
    before: dict[Memory, State] = {}
    changed: dict[Memory, State] = {}
    start, token = next_serial(), _before.set(before)
    try:
        yield changed
    finally:
        _before.reset(token)
        for memory, state in before.items():
            if memory.serial < start:
                changed[memory], memory.state = memory.state, state
