"""Flight SQL call by call, on pyarrow's client, for what drivers hide."""

import base64
import hashlib

import grpc
import pyarrow as pa
from google.protobuf.any_pb2 import Any
from pyarrow import flight

pb = grpc.protos("harness/flight_sql.proto")


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def masked(token):
    return "sha256:" + hashlib.sha256(token.encode()).hexdigest()[:8]


def pack(message):
    packed = Any()
    packed.Pack(message)
    return packed.SerializeToString()


def unpack(body, kind):
    message = kind()
    assert Any.FromString(body).Unpack(message)
    return message


def descriptor(command, statement=pb.CommandStatementQuery):
    """Describes a Flight SQL command, or SQL text."""
    message = statement(query=command) if isinstance(command, str) else command
    return flight.FlightDescriptor.for_command(pack(message))


class Flight:
    """One TCP connection, which sends `authorization` and `headers` with every call."""

    def __init__(self, url, authorization=None, headers=(), **options):
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        self.client = flight.FlightClient(url, generic_options=own_connection, **options)
        self.authorization = authorization
        self.headers = [(name.encode(), value.encode()) for name, value in dict(headers).items()]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def login(self, user, password):
        options = flight.FlightCallOptions(headers=self.headers)
        self.authorization = self.client.authenticate_basic_token(user, password, options)[1].decode()
        return self

    @property
    def token(self):
        return self.authorization.removeprefix("Bearer ")

    def options(self, timeout=60):
        authorization = (
            [] if self.authorization is None else [(b"authorization", self.authorization.encode())]
        )
        return flight.FlightCallOptions(headers=authorization + self.headers, timeout=timeout)

    def info(self, command, timeout=60):
        return self.client.get_flight_info(descriptor(command), self.options(timeout))

    def ticket(self, command):
        (endpoint,) = self.info(command).endpoints
        return endpoint.ticket

    def get(self, ticket, timeout=60):
        return self.client.do_get(ticket, self.options(timeout))

    def fetch(self, ticket, timeout=60):
        # Not `read_all`, which turns the status CANCELLED into a KeyboardInterrupt.
        stream = self.get(ticket, timeout)
        return pa.Table.from_batches([chunk.data for chunk in stream], stream.schema)

    def table(self, command):
        return self.fetch(self.ticket(command))

    def rows(self, command):
        return list(zip(*(column.to_pylist() for column in self.table(command).columns), strict=True))

    def value(self, command):
        ((value,),) = self.rows(command)
        return value

    def id(self):
        return self.value("SELECT CONNECTION_ID()")

    def put(self, command, table=None):
        """Sends a DoPut and returns the metadata of its reply."""
        table = pa.table({}) if table is None else table
        described = descriptor(command, pb.CommandStatementUpdate)
        writer, replies = self.client.do_put(described, table.schema, self.options())
        with writer:
            writer.write_table(table)
            writer.done_writing()
            reply = replies.read()
        return reply.to_pybytes() if reply else b""

    def update(self, command, table=None):
        return pb.DoPutUpdateResult.FromString(self.put(command, table)).record_count

    def action(self, name, body=b""):
        results = self.client.do_action(flight.Action(name, body), self.options())
        return [result.body.to_pybytes() for result in results]

    def prepare(self, sql):
        request = pb.ActionCreatePreparedStatementRequest(query=sql)
        (body,) = self.action("CreatePreparedStatement", pack(request))
        return unpack(body, pb.ActionCreatePreparedStatementResult)

    def prepared(self, sql):
        """Prepares a query, and returns the command that runs it."""
        handle = self.prepare(sql).prepared_statement_handle
        return pb.CommandPreparedStatementQuery(prepared_statement_handle=handle)

    def close_prepared(self, prepared):
        handle = prepared.prepared_statement_handle
        request = pb.ActionClosePreparedStatementRequest(prepared_statement_handle=handle)
        self.action("ClosePreparedStatement", pack(request))

    def begin(self):
        (body,) = self.action("BeginTransaction", pack(pb.ActionBeginTransactionRequest()))
        return unpack(body, pb.ActionBeginTransactionResult).transaction_id

    def end(self, transaction_id, action):
        request = pb.ActionEndTransactionRequest(transaction_id=transaction_id, action=action)
        self.action("EndTransaction", pack(request))

    def set_options(self, **values):
        """Returns the refused options, each with the name of its error."""
        request = pb.SetSessionOptionsRequest()
        for name, value in values.items():
            field = "int64_value" if isinstance(value, int) else "string_value"
            setattr(request.session_options[name], field, value)
        (body,) = self.action("SetSessionOptions", request.SerializeToString())
        errors = pb.SetSessionOptionsResult.FromString(body).errors
        return {name: pb.SetSessionOptionsResult.ErrorValue.Name(errors[name].value) for name in errors}

    def get_options(self):
        (body,) = self.action("GetSessionOptions")
        options = pb.GetSessionOptionsResult.FromString(body).session_options
        return {name: getattr(value, value.WhichOneof("value")) for name, value in options.items()}

    def close_session(self):
        (body,) = self.action("CloseSession")
        assert pb.CloseSessionResult.FromString(body).status == pb.CloseSessionResult.CLOSED

    def disconnect(self):
        """Closes the TCP connection, and leaves the session open."""
        self.client.close()

    def close(self):
        try:
            self.close_session()
        finally:
            self.disconnect()
