"""A double of Apache Doris and StarRocks, as their Flight SQL services behave. DuckDB runs its SQL."""

import base64
import secrets
import threading
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa
from google.protobuf.any_pb2 import Any
from pyarrow import flight

from harness import pb
from harness.flight import pack

LOGIN = {"username": "gateway", "password": "upstream-secret"}
INTERNAL_ADDRESS = "10.20.30.40:8060"
PATIENCE = 20
SHOW = {
    "SHOW CATALOGS": "SELECT 'memory'",
    "SHOW DATABASES FROM `memory`": "SELECT 'main'",
    "SHOW FULL TABLES FROM `memory`.`main`": "SELECT table_name, table_type FROM information_schema.tables",
}


def unpack(body):
    packed = Any.FromString(body)
    return getattr(pb, packed.TypeName().rpartition(".")[2]).FromString(packed.value)


class Headers(flight.ServerMiddleware):
    def __init__(self, received, to_send):
        self.authorization = received.get("authorization", [None])[0]
        self.to_send = to_send

    def sending_headers(self):
        return self.to_send


class Door(flight.ServerMiddlewareFactory):
    def __init__(self, greet):
        self.greet = greet

    def start_call(self, info, headers):
        return Headers(headers, self.greet(info.method, headers))


class AnyHandshake(flight.ServerAuthHandler):
    def authenticate(self, outgoing, incoming):
        pass

    def is_valid(self, token):
        return ""


@dataclass
class Query:
    """Each part of its result can be read once. It lasts until its session closes or runs another."""

    token: str
    parts: dict[int, pa.Table]
    is_cancelled: bool = False
    done: set[int] = field(default_factory=set)


class Worker(flight.FlightServerBase):
    """Serves results to anybody, and offers a token that is of no use."""

    def __init__(self, warehouse):
        self.warehouse, self.authorizations = warehouse, []
        super().__init__("grpc://127.0.0.1:0", middleware={"headers": Door(self.greet)})

    def greet(self, _, headers):
        self.authorizations += headers.get("authorization", [])
        return {"authorization": "Bearer dummy-token"}

    def do_get(self, context, ticket):
        if self.warehouse.results_need_token and not context.get_middleware("headers").authorization:
            raise flight.FlightUnauthenticatedError("no token")
        return self.warehouse.read(context, ticket)


class Warehouse(flight.FlightServerBase):
    """The frontend. `name` is DorisFE or StarRocks; under any other it behaves as Doris does."""

    def __init__(self, name, workers=3, port=0, **options):
        self.name, self.database = name, duckdb.connect()
        self.sessions, self.queries, self.tokens, self.ran = {}, {}, [], []
        self.is_ordered = self.results_need_token = False
        # What a test may change: the announced schema, the endpoints, and a step before each part.
        self.announce = lambda schema: schema
        self.locate = self.worker_of
        self.before_part = lambda query, part: None
        self.workers = [Worker(self) for _ in range(workers)]
        self.scheme = "grpc+tls" if options else "grpc"
        super().__init__(
            f"{self.scheme}://127.0.0.1:{port}",
            auth_handler=AnyHandshake(),
            middleware={"headers": Door(self.greet)},
            **options,
        )

    def __exit__(self, *_):
        for query in self.queries.values():
            query.is_cancelled = True
        for server in [self, *self.workers]:
            server.shutdown()

    def config(self, **settings):
        backend = {"kind": "flight", "urls": [f"{self.scheme}://127.0.0.1:{self.port}"], **LOGIN, **settings}
        return {
            "backends": {"local": backend | {"path": None, "allowed_paths": None}},
            "users": {"rita": None},
        }

    def worker_of(self, part):
        return [f"grpc+tcp://127.0.0.1:{self.workers[part % len(self.workers)].port}"]

    def greet(self, method, headers):
        if method != flight.FlightMethod.HANDSHAKE:
            return {}
        expected = base64.b64encode("{username}:{password}".format(**LOGIN).encode()).decode()
        if headers.get("authorization") != [f"Basic {expected}"]:
            raise flight.FlightUnauthenticatedError(f"access denied at {INTERNAL_ADDRESS}")
        self.tokens.append(token := secrets.token_hex(13))
        self.sessions[token] = self.database.cursor()
        return {"authorization": f"Bearer {token}"}

    def session(self, context):
        token = context.get_middleware("headers").authorization.removeprefix("Bearer ")
        if token in self.sessions:
            return token
        if self.name == "StarRocks":
            raise KeyError(f"cannot find the context of the token [{token}]")
        raise flight.FlightUnauthenticatedError("invalid bearer token")

    def forget(self, token):
        self.sessions.pop(token).close()
        self.drop_results(token)

    def drop_results(self, token):
        for query in list(self.queries.values()):
            query.is_cancelled |= query.token == token and bool(set(query.parts) - query.done)

    def do_action(self, context, action):
        token = self.session(context)
        if action.type == "CloseSession":
            self.forget(token)
            return []
        if action.type == "CreatePreparedStatement":
            handle = f"{token}:{unpack(action.body.to_pybytes()).query}".encode()
            made_up = pa.schema([("ResultMeta", pa.string())]).serialize().to_pybytes()
            result = pb.ActionCreatePreparedStatementResult(
                prepared_statement_handle=handle, dataset_schema=made_up
            )
            return [pack(result)]
        raise NotImplementedError(action.type)

    def do_put(self, context, descriptor, reader, writer):
        self.session(context)
        is_prepared = isinstance(unpack(descriptor.command), pb.CommandPreparedStatementUpdate)
        if self.name == "StarRocks" or not is_prepared:
            raise NotImplementedError("acceptPutStatement unimplemented")
        writer.write(pa.py_buffer(pb.DoPutUpdateResult(record_count=-1).SerializeToString()))

    def get_flight_info(self, context, descriptor):
        token, command = self.session(context), unpack(descriptor.command)
        if isinstance(command, pb.CommandPreparedStatementQuery):
            return self.run(token, command.prepared_statement_handle.decode().partition(":")[2], descriptor)
        if isinstance(command, pb.CommandStatementQuery):
            return self.run(token, command.query, descriptor)
        # The frontend names the address that it listens on, and most metadata calls fail only there.
        endpoint = flight.FlightEndpoint(descriptor.command, [f"grpc+tcp://0.0.0.0:{self.port}"])
        return flight.FlightInfo(pa.schema([("x", pa.string())]), descriptor, [endpoint])

    def run(self, token, sql, descriptor):
        self.drop_results(token)
        self.ran.append(sql)
        try:
            result = self.sessions[token].sql(SHOW.get(sql, sql))
            table = pa.table({"StatusResult": ["0"]}) if result is None else result.to_arrow_table()
        except duckdb.Error as error:
            raise flight.FlightInternalError(f"{error} [token={token}] [be={INTERNAL_ADDRESS}]") from None
        step = max(1, -(-table.num_rows // len(self.workers)))
        parts = {part: table.slice(part * step, step) for part in range(len(self.workers))}
        self.queries[query := secrets.token_hex(8)] = Query(token, parts)
        handles = [f"{query}&{part}&{token}&{INTERNAL_ADDRESS}&{sql}".encode() for part in parts]
        tickets = [pack(pb.TicketStatementQuery(statement_handle=handle)) for handle in handles]
        endpoints = [flight.FlightEndpoint(ticket, self.locate(part)) for part, ticket in enumerate(tickets)]
        return flight.FlightInfo(self.announce(table.schema), descriptor, endpoints, ordered=self.is_ordered)

    def do_get(self, context, ticket):
        self.session(context)
        if isinstance(command := unpack(ticket.ticket), pb.TicketStatementQuery):
            return self.read(context, ticket)
        if not isinstance(command, pb.CommandGetSqlInfo):
            raise NotImplementedError("getStream unimplemented")
        values = [pa.array([self.name, "1.0", "`"]), pa.array([True])]
        union = pa.UnionArray.from_dense(
            pa.array([0, 0, 0, 1], pa.int8()), pa.array([0, 1, 2, 0], pa.int32()), values
        )
        table = pa.table({"info_name": pa.array([0, 1, 504, 500], pa.uint32()), "value": union})
        return flight.RecordBatchStream(table)

    def read(self, context, ticket):
        handle = unpack(ticket.ticket).statement_handle.decode()
        name, part, *_ = handle.split("&")
        query, part = self.queries[name], int(part)

        def batches():
            try:
                self.before_part(query, part)
                for batch in query.parts[part].to_batches(max_chunksize=10_000):
                    if query.is_cancelled or part in query.done:
                        raise flight.FlightInternalError(f"the result {handle} is gone")
                    yield batch
                query.done.add(part)
            finally:
                query.is_cancelled |= part not in query.done

        return flight.GeneratorStream(query.parts[part].schema, batches())


def meeting(count):
    """A step for `before_part` that lets no part go on until that many are being read."""
    barrier = threading.Barrier(count, timeout=PATIENCE)
    return lambda *_: barrier.wait()
