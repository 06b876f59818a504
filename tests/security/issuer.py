"""An OpenID Connect provider on loopback, which can rotate its keys and fail."""

import base64
import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

AUDIENCE = "flightgate"


def encode(value):
    raw = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


class Key:
    def __init__(self, algorithm="ES256", kid=None):
        self.algorithm = algorithm
        self.kid = kid or uuid.uuid4().hex
        match algorithm:
            case "RS256":
                self._private = rsa.generate_private_key(65537, 2048)
                modulus = self._private.public_key().public_numbers().n
                public = {"kty": "RSA", "n": encode(modulus.to_bytes(256)), "e": "AQAB"}
            case "ES256":
                self._private = ec.generate_private_key(ec.SECP256R1())
                point = self._private.public_key().public_numbers()
                x, y = (encode(number.to_bytes(32)) for number in (point.x, point.y))
                public = {"kty": "EC", "crv": "P-256", "x": x, "y": y}
            case "EdDSA":
                self._private = ed25519.Ed25519PrivateKey.generate()
                public = {
                    "kty": "OKP",
                    "crv": "Ed25519",
                    "x": encode(self._private.public_key().public_bytes_raw()),
                }
        self.jwk = public | {"kid": self.kid, "alg": algorithm, "use": "sig"}

    def sign(self, message):
        match self.algorithm:
            case "RS256":
                return self._private.sign(message, padding.PKCS1v15(), hashes.SHA256())
            case "ES256":
                pair = decode_dss_signature(self._private.sign(message, ec.ECDSA(hashes.SHA256())))
                return b"".join(number.to_bytes(32) for number in pair)
        return self._private.sign(message)


class Issuer(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/realm"
        self.discovery = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.keys = [Key()]
        self.other_jwks = []
        self.is_down = False
        self.requests = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def settings(self, **more):
        """The gateway's `[oidc]` table."""
        groups = {
            "analysts": {"role": "reader"},
            "engineers": {"role": "writer"},
            "operators": {"role": "admin"},
        }
        return {"oidc": {"issuer": self.url, "audience": AUDIENCE, "groups": groups} | more}

    def token(self, sub="sam", *, key=None, header=None, **claims):
        """Signs with the newest key. A claim or a header of None is left out."""
        key = key or self.keys[-1]
        usual = {
            "iss": self.url,
            "aud": AUDIENCE,
            "sub": sub,
            "exp": int(time.time()) + 600,
            "groups": ["engineers"],
        }
        parts = [{"alg": key.algorithm, "kid": key.kid} | (header or {}), usual | claims]
        message = ".".join(encode({k: v for k, v in part.items() if v is not None}) for part in parts)
        return f"{message}.{encode(key.sign(message.encode()))}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        issuer.requests.append(self.path)
        documents = {
            "/realm/.well-known/openid-configuration": issuer.discovery,
            "/realm/keys": {"keys": issuer.other_jwks + [key.jwk for key in issuer.keys]},
        }
        self.send_response(503 if issuer.is_down else 200)
        body = json.dumps(documents[self.path]).encode()
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
