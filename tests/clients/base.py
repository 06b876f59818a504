"""What a test may ask of any driver."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

Row = tuple[Any, ...]


class DriverError(Exception):
    """A driver's own error, with its own message."""


class Connection(ABC):
    """One connection, in autocommit mode. Values have the forms of `clients.values`."""

    @abstractmethod
    def query(self, sql: str, parameters: Row = ()) -> list[Row]:
        """Runs a statement on the driver's query path, and reads all of its rows."""

    @abstractmethod
    def execute(self, sql: str, parameters: Row = ()) -> int:
        """Runs a statement on the driver's update path, and returns how many rows it changed."""

    def executemany(self, sql: str, rows: Sequence[Row]) -> int:
        """Runs a statement for many rows of parameters, as one batch."""
        raise NotImplementedError

    def begin(self) -> None:
        self.execute("BEGIN")

    def commit(self) -> None:
        self.execute("COMMIT")

    def rollback(self) -> None:
        self.execute("ROLLBACK")

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
