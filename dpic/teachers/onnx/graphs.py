"""Reading an ONNX graph backwards from an output: what feeds it, and where its scores are."""

from collections.abc import Iterator
from typing import Any

_RESHAPING = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_CHOOSING = {"ArgMax", "Multinomial"}
_NORMALISING = {"Softmax", "LogSoftmax"}
_LAYERS = {"Gemm", "MatMul", "Conv", "Einsum"}
_SIZING = {"Shape", "Exp"}  # they give a shape or a deviation, and no action
_LIMITING = {"Tanh", "Sigmoid", "Softsign", "Clip", "Min", "Max"}
_MAX_STEPS = 1000


def nested_nodes(nodes: Any) -> Iterator[Any]:
    """The nodes, and those of the branches and loop bodies inside them."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                pending += graph.node


class Graph:
    def __init__(self, proto: Any) -> None:
        self.nodes = list(proto.node)
        self.producer = {output: node for node in self.nodes for output in node.output}

    def last_operator(self, value: str) -> str:
        """What computes a value, reshaping aside."""
        node = self._source(value)
        return node.op_type if node else ""

    def is_limited(self, value: str) -> bool:
        """Whether a value has been squashed or clipped since the last layer that it comes from."""
        pending, visited = [value], set()
        while pending:
            node = self.producer.get(name := pending.pop())
            if node is None or name in visited or node.op_type in _LAYERS | _SIZING:
                continue
            if node.op_type in _LIMITING:
                return True
            visited.add(name)
            pending += node.input
        return False

    def choices(self, value: str) -> list[Any]:
        """The nodes that pick each head's action, if the value is their results side by side."""
        node = self._source(value)
        sources = [self._source(part) for part in node.input] if node and node.op_type == "Concat" else [node]
        return sources if all(source and source.op_type in _CHOOSING for source in sources) else []

    def scores(self, choice: Any) -> tuple[str, bool]:
        """The value that a choice is made from, before any softmax; and whether it is logits."""
        node = self.producer.get(choice.input[0])
        if node and node.op_type == "Log":
            node = self._source(node.input[0])
        if node and node.op_type in _NORMALISING:
            return node.input[0], True
        return choice.input[0], choice.op_type == "Multinomial"

    def needed(self, values: list[str]) -> tuple[list[Any], set[str]]:
        """The nodes that the values depend on, in order, and all the values that those read."""
        read, kept = set(values), []
        for node in reversed(self.nodes):
            if read.intersection(node.output):
                kept.append(node)
                read.update(name for inner in nested_nodes([node]) for name in inner.input if name)
        return kept[::-1], read

    def _source(self, value: str) -> Any:
        for _ in range(_MAX_STEPS):  # a damaged graph may have a cycle
            node = self.producer.get(value)
            if not node or not (
                node.op_type in _RESHAPING or (node.op_type == "Concat" and len(node.input) == 1)
            ):
                return node
            value = node.input[0]
        return None
