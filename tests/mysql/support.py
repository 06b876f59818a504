"""The MySQL clients, and how each one connects to a gateway."""

import socket
import struct
import subprocess
from contextlib import ExitStack, contextmanager
from functools import cached_property

import pymysql
import pytest

from clients.base import Connection, DriverError
from clients.drivers import Drivers
from clients.jdbc import Jdbc
from harness import password, require_tool

CONNECTOR_J = "com.mysql:mysql-connector-j:26.10.0"
# It reads the start of a result in another way.
CONNECTOR_J_9_4 = "com.mysql:mysql-connector-j:9.4.0"
# Those that escape parameters themselves, and those that prepare statements on the server.
ESCAPING = ["PyMySQL", "Connector/J", "Go"]
PREPARING = ["Connector/J prepared", "Go prepared"]
CLIENTS = ESCAPING + PREPARING


def with_mysql(changes=None):
    changes = changes or {}
    return changes | {"listen": {"mysql": "127.0.0.1:0", **changes.get("listen", {})}}


def connect(gateway, user="ana", **options):
    defaults = {"password": password(user), "autocommit": True, "read_timeout": 30}
    if not any(name.startswith("ssl") for name in options):
        defaults["ssl_disabled"] = True
    connection = pymysql.connect(host="127.0.0.1", port=gateway.mysql_port, user=user, **defaults | options)
    gateway.clients.append(connection)
    return connection


def rows(connection, sql, parameters=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall())


def value(connection, sql, parameters=None):
    ((only,),) = rows(connection, sql, parameters)
    return only


@contextmanager
def fails(code, *words):
    """Expects PyMySQL to report this error number, with all the words."""
    with pytest.raises(pymysql.Error) as caught:
        yield caught
    assert caught.value.args[0] == code, caught.value
    for word in words:
        assert word in caught.value.args[1]


def assert_closed(connection):
    with pytest.raises(pymysql.OperationalError, match=r"Lost connection|gone away"):
        rows(connection, "SELECT 1")


def mariadb_command(gateway, *args, user="ana"):
    program = require_tool("mariadb", "apt-get install mariadb-client")
    login = [f"--port={gateway.mysql_port}", f"--user={user}", f"--password={password(user)}"]
    return [program, "--no-defaults", "--host=127.0.0.1", *login, *args]


def mariadb(gateway, sql, *args, **options):
    command = mariadb_command(gateway, "--batch", "--skip-column-names", *args)
    return subprocess.run(command, input=sql, capture_output=True, text=True, timeout=60, **options)


class PyMysql(Connection):
    def __init__(self, connection):
        self._connection = connection

    def query(self, sql, parameters=()):
        with self._run(sql, parameters) as cursor:
            return list(cursor.fetchall())

    def execute(self, sql, parameters=()):
        with self._run(sql, parameters) as cursor:
            return cursor.rowcount

    def close(self):
        self._connection.close()

    @contextmanager
    def _run(self, sql, parameters):
        with self._connection.cursor() as cursor:
            try:
                cursor.execute(sql.replace("?", "%s") if parameters else sql, parameters or None)
            except pymysql.Error as error:
                raise DriverError(*error.args) from error
            yield cursor


class MysqlDrivers(Drivers):
    def connect(self, client, gateway, user="ana", database="", **options):
        address = f"127.0.0.1:{gateway.mysql_port}"
        prepares = client in PREPARING
        if client.startswith("Connector/J"):
            defaults = {"allowPublicKeyRetrieval": "true", "useServerPrepStmts": str(prepares).lower()}
            # Without this it would hide a failure to prepare, by escaping the parameters itself.
            defaults["emulateUnsupportedPstmts"] = "false"
            url = f"jdbc:mysql://{address}/{database}"
            jvm = self.connector_j_9_4 if client == "Connector/J 9.4" else self.connector_j
            return jvm.connect(url, user=user, password=password(user), **defaults | options)
        if client.startswith("Go"):
            options = {"interpolateParams": str(not prepares).lower()} | options
            query = "&".join(f"{name}={value}" for name, value in options.items())
            return self.go.connect("mysql", f"{user}:{password(user)}@tcp({address})/{database}?{query}")
        return PyMysql(connect(gateway, user, database=database or None, **options))

    @cached_property
    def connector_j(self):
        require_tool("javac", "install Java 25")
        require_tool("mvn", "apt-get install maven")
        return self.enter_context(Jdbc([CONNECTOR_J]))

    @cached_property
    def connector_j_9_4(self):
        return self.enter_context(Jdbc([CONNECTOR_J_9_4]))


class Wire(ExitStack):
    """Sends the packets that no driver would."""

    def __init__(self, gateway, user=None):
        super().__init__()
        self.socket = self.enter_context(socket.create_connection(("127.0.0.1", gateway.mysql_port), 20))
        self._reader = self.enter_context(self.socket.makefile("rb"))
        self.greeting = self.read()
        if user:
            self.hello(user)
            assert self.read() == b"\x01\x04"
            self.send(password(user).encode() + b"\0", 3)
            assert self.read()[0] == 0

    def hello(self, user, collation=45, plugin=b"caching_sha2_password"):
        """Claims protocol 4.1, a counted scramble and plugins."""
        fixed = struct.pack("<IIB23x", 0x200 | 0x8000 | 0x80000, 0, collation)
        self.send(fixed + user.encode() + b"\0\x20" + b"s" * 32 + plugin + b"\0", 1)

    def send(self, payload, sequence=0, length=None):
        self.socket.sendall(struct.pack("<I", (length or len(payload)) | sequence << 24) + payload)

    def read(self):
        """The next packet, or None once the gateway has closed the connection."""
        header = self._reader.read(4)
        return self._reader.read(int.from_bytes(header[:3], "little")) if header else None

    def error(self):
        packet = self.read()
        assert packet[0] == 0xFF, packet
        return int.from_bytes(packet[1:3], "little")

    def prepare(self, sql):
        """Returns the statement's id, as it is sent."""
        self.send(b"\x16" + sql.encode())
        status, statement, *counts = struct.unpack_from("<B4sHH", self.read())
        assert status == 0
        for _ in range(sum(count + 1 for count in counts if count)):
            self.read()
        return statement

    def execute(self, statement, parameters=b""):
        self.send(b"\x17" + statement + b"\0\1\0\0\0" + parameters)
