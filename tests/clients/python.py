"""Python's clients: ADBC, the data frames that read through it, and pyarrow's Flight client."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import adbc_driver_manager.dbapi
import pandas as pd
import polars as pl
import pyarrow as pa

from clients import values
from clients.base import Connection, DriverError, Row
from harness import Flight, pb

NANOS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def value_of(scalar: pa.Scalar) -> Any:
    """As `as_py`, but exact where Python's own types are too narrow."""
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_date32(kind):
        return values.date(scalar.value)
    if pa.types.is_time(kind):
        return values.time(scalar.value * NANOS[kind.unit])
    if pa.types.is_timestamp(kind):
        return values.timestamp(scalar.value * NANOS[kind.unit])
    if pa.types.is_interval(kind):
        return values.Interval(*scalar.as_py())
    if pa.types.is_map(kind):
        return {value_of(entry[0]): value_of(entry[1]) for entry in scalar.values}
    if isinstance(scalar, pa.ListScalar):
        return [value_of(item) for item in scalar.values]
    if pa.types.is_struct(kind):
        return {name: value_of(item) for name, item in scalar.items()}
    return scalar.as_py()


def rows_of(table: pa.Table) -> list[Row]:
    table.validate()
    return list(zip(*(map(value_of, column) for column in table.columns), strict=True))


def table_of(rows: Sequence[Row]) -> pa.Table:
    return pa.table({str(index): column for index, column in enumerate(zip(*rows, strict=True))})


@contextmanager
def driver_errors() -> Iterator[None]:
    try:
        yield
    except (adbc_driver_manager.Error, pa.ArrowException, OSError) as error:
        raise DriverError(str(error)) from error
    except (pd.errors.DatabaseError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DriverError(f"{error}: {error.__cause__}") from error


class Adbc(Connection):
    def __init__(self, connection: adbc_driver_manager.dbapi.Connection) -> None:
        self.dbapi = connection
        self._autocommit = True

    @driver_errors()
    def query(self, sql: str, parameters: Row = ()) -> list[Row]:
        return rows_of(self._table(sql, parameters or None))

    def _table(self, sql: str, parameters: Row | None) -> pa.Table:
        with self.dbapi.cursor() as cursor:
            return cursor.execute(sql, parameters).fetch_arrow_table()

    @driver_errors()
    def execute(self, sql: str, parameters: Row = ()) -> int:
        # DB-API has no update path for one statement, so this is the query path with no fetch.
        with self.dbapi.cursor() as cursor:
            return cursor.execute(sql, parameters or None).rowcount

    @driver_errors()
    def executemany(self, sql: str, rows: Sequence[Row]) -> int:
        with self.dbapi.cursor() as cursor:
            cursor.executemany(sql, rows)
            return cursor.rowcount

    def begin(self) -> None:
        # The driver begins the next transaction by itself after a commit or a rollback.
        if self._autocommit:
            self.dbapi.adbc_connection.set_autocommit(False)
        self._autocommit = False

    @driver_errors()
    def commit(self) -> None:
        self.dbapi.adbc_connection.commit()

    @driver_errors()
    def rollback(self) -> None:
        self.dbapi.adbc_connection.rollback()

    def close(self) -> None:
        self.dbapi.close()


class Pandas(Adbc):
    def _table(self, sql: str, parameters: Row | None) -> pa.Table:
        return pa.table(pd.read_sql(sql, self.dbapi, params=parameters, dtype_backend="pyarrow"))


class Polars(Adbc):
    def _table(self, sql: str, parameters: Row | None) -> pa.Table:
        return pl.read_database(sql, self.dbapi, execute_options={"parameters": parameters}).to_arrow()


class Pyarrow(Connection):
    """Prepares a statement only when it has parameters."""

    def __init__(self, flight: Flight) -> None:
        self._flight = flight
        self._transaction: bytes | None = None

    @driver_errors()
    def query(self, sql: str, parameters: Row = ()) -> list[Row]:
        if not parameters:
            command = pb.CommandStatementQuery(query=sql, transaction_id=self._transaction)
            return rows_of(self._flight.table(command))
        with self._prepared(sql) as command:
            self._flight.put(command, table_of([parameters]))
            return rows_of(self._flight.table(command))

    @driver_errors()
    def execute(self, sql: str, parameters: Row = ()) -> int:
        if parameters:
            return self.executemany(sql, [parameters])
        return self._flight.update(pb.CommandStatementUpdate(query=sql, transaction_id=self._transaction))

    @driver_errors()
    def executemany(self, sql: str, rows: Sequence[Row]) -> int:
        with self._prepared(sql) as query:
            update = pb.CommandPreparedStatementUpdate(
                prepared_statement_handle=query.prepared_statement_handle
            )
            return self._flight.update(update, table_of(rows))

    def begin(self) -> None:
        self._transaction = self._flight.begin()

    def commit(self) -> None:
        self._end("COMMIT")

    def rollback(self) -> None:
        self._end("ROLLBACK")

    def close(self) -> None:
        self._flight.close()

    @driver_errors()
    def _end(self, action: str) -> None:
        transaction, self._transaction = self._transaction, None
        self._flight.end(transaction, action)

    @contextmanager
    def _prepared(self, sql: str) -> Iterator[Any]:
        command = self._flight.prepared(sql)
        try:
            yield command
        finally:
            self._flight.close_prepared(command)
