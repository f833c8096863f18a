"""Writing an ONNX graph as a sequence of calls, with names that clash with none of the user's."""

import itertools
from collections.abc import Collection, Sequence
from copy import copy
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

Shape = Sequence[int | str | None]


def _element(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """A value is its name. Any other argument of an operator becomes a constant."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._reserved = set(reserved)
        self._numbers = itertools.count()
        self._clear()

    def _clear(self) -> None:
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constants: list[Any] = []

    def inner(self) -> "Graph":
        """A graph for the body of a loop. It can read this one's values."""
        graph = copy(self)
        graph._clear()
        return graph

    def _free(self, name: str) -> str:
        while name in self._reserved:
            name += "_"
        return name

    def name(self) -> str:
        return self._free(f"v{next(self._numbers)}")

    def constant(self, value: Any) -> str:
        name = self.name()
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def add(self, operator: str, *arguments: Any, **attributes: Any) -> str:
        inputs = [value if isinstance(value, str) else self.constant(value) for value in arguments]
        name = self.name()
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def cast(self, value: str, dtype: Any) -> str:
        return self.add("Cast", value, to=_element(dtype))

    def input(self, name: str, dtype: Any, shape: Shape, meaning: str = "") -> str:
        self._inputs.append(helper.make_tensor_value_info(name, _element(dtype), shape, meaning))
        return name

    def output(self, value: str, name: str, dtype: Any, shape: Shape) -> None:
        name = self._free(name)
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _element(dtype), shape))

    def proto(self, name: str) -> Any:
        return helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
