"""What stands in for a pickled object, and how many a file may hold."""

from dataclasses import dataclass, field
from typing import Any

from dpic.base.errors import excerpt

MAX_OPCODES = 5_000_000


@dataclass(eq=False, repr=False, slots=True)
class Record:
    """An object that a pickle describes, as inert data. Every field but the names may hold anything."""

    module: str
    name: str
    args: tuple[Any, ...] | None = None  # None where the file only names the class or function
    state: Any = None  # for most classes, the dict of the object's attributes
    items: dict[Any, Any] = field(default_factory=dict)  # the contents of a subclass of dict
    elements: list[Any] = field(default_factory=list)  # the contents of a subclass of list

    def __repr__(self) -> str:
        """The dotted name, fit for a one-line message."""
        return excerpt(f"{self.module}.{self.name}", 120)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, elements: list[Any]) -> None:
        self.elements.extend(elements)

    def append(self, element: Any) -> None:
        self.elements.append(element)
