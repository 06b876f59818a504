"""A private certificate authority, with its files in a folder."""

import ssl

import trustme
from cryptography.hazmat.primitives import serialization


class Authority:
    def __init__(self, folder):
        self._ca = trustme.CA()
        self.ca = folder / "ca.pem"
        self._ca.cert_pem.write_to_path(self.ca)
        self.server = self._issue(folder / "server", "127.0.0.1", "localhost")
        self.client = self._issue(folder / "client", "client.example.com")

    def _issue(self, path, *names):
        issued = self._ca.issue_cert(*names)
        certificate, key = path.with_suffix(".pem"), path.with_suffix(".key")
        issued.cert_chain_pems[0].write_to_path(certificate)
        # JDBC reads no other form than PKCS #8.
        form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        key.write_bytes(
            serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(*form)
        )
        return certificate, key

    def settings(self, **more):
        """The gateway's `[tls]` table."""
        return {"tls": {"certificate": str(self.server[0]), "key": str(self.server[1]), **more}}

    def environment(self, identity=None):
        """What operator commands need to trust it, and to present a certificate."""
        names = ["FLIGHTGATE_TLS_CA", "FLIGHTGATE_TLS_CERTIFICATE", "FLIGHTGATE_TLS_KEY"]
        return dict(zip(names, map(str, [self.ca, *(identity or [])]), strict=False))

    def pyarrow(self, identity=None):
        """The same, for pyarrow's client."""
        names = ["tls_root_certs", "cert_chain", "private_key"]
        return {
            name: file.read_bytes() for name, file in zip(names, [self.ca, *(identity or [])], strict=False)
        }

    def client_context(self):
        return ssl.create_default_context(cafile=self.ca)

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.server)
        return context
