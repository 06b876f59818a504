"""The two official drivers, set up so that closing a connection closes its session."""

from contextlib import suppress

from clients.base import DriverError
from clients.drivers import jdbc_url
from clients.jdbc import Jdbc, JdbcConnection
from clients.python import Adbc
from harness import Gateway, password


class AdbcSession(Adbc):
    def table_types(self) -> list[str]:
        return self.dbapi.adbc_get_table_types()


class JdbcSession(JdbcConnection):
    def table_types(self) -> list[str]:
        return [name for (name,) in self.java.getMetaData().getTableTypes().rows()]

    def close(self) -> None:
        # The driver throws after the gateway has closed the session.
        with suppress(DriverError):
            super().close()


def adbc(gateway: Gateway, user: str, secret: str | None = None) -> AdbcSession:
    return AdbcSession(gateway.adbc(user, db_kwargs={"password": secret or password(user)}))


def jdbc(jvm: Jdbc, gateway: Gateway, user: str, secret: str | None = None) -> JdbcSession:
    # The driver sends CloseSession only if the URL has a catalog.
    url = f"{jdbc_url(gateway)}&catalog="
    return JdbcSession(jvm.connect(url, user=user, password=secret or password(user)).java)
