"""A real broker with a managed one's logins and limits, and the identity provider that it trusts."""

import json
import secrets
import subprocess
import threading
import time
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote_plus, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.kafka import JARS, Kafka

AWS_REGION = "me-central-1"
AWS_VARIABLES = {
    "AWS_ACCESS_KEY_ID": "made-up-id",
    "AWS_SECRET_ACCESS_KEY": "made-up/secret+key",
    "AWS_SESSION_TOKEN": "made-up/session+token==",
    "AWS_DEFAULT_REGION": AWS_REGION,
}
_OAUTH = "listener.name.sasl_ssl.oauthbearer.sasl"
_PACKAGE = "org.apache.kafka.common.security.oauthbearer"
PROPERTIES = f"""
create.topic.policy.class.name=ManagedBroker$TopicLimits
sasl.enabled.mechanisms=OAUTHBEARER,AWS_MSK_IAM
listener.name.sasl_ssl.aws_msk_iam.sasl.jaas.config=ManagedBroker$IamLogin required;
{_OAUTH}.jaas.config={_PACKAGE}.OAuthBearerLoginModule required;
{_OAUTH}.server.callback.handler.class={_PACKAGE}.OAuthBearerValidatorCallbackHandler
listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms=3600000
sasl.oauthbearer.jwks.endpoint.url={{url}}/keys
sasl.oauthbearer.expected.issuer={{url}}
sasl.oauthbearer.expected.audience=kafka
sasl.oauthbearer.clock.skew.seconds=0
"""


def is_signed_by_aws_rules(payload):
    """Recomputes the signature with botocore's Signature Version 4, which kafka-python does not use."""
    from botocore.auth import SigV4QueryAuth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    key, secret, token, region = AWS_VARIABLES.values()
    query = {
        "Action": "kafka-cluster:Connect",
        "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
        "X-Amz-Credential": f"{key}/{payload['x-amz-date'][:8]}/{region}/kafka-cluster/aws4_request",
        "X-Amz-Date": payload["x-amz-date"],
        "X-Amz-Expires": "900",
        "X-Amz-Security-Token": token,
        "X-Amz-SignedHeaders": "host",
    }
    request = AWSRequest("GET", "https://127.0.0.1/", params=query)
    request.context["timestamp"] = payload["x-amz-date"]
    signer = SigV4QueryAuth(Credentials(key, secret, token), "kafka-cluster", region)
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    expected = {name.lower(): value for name, value in query.items()}
    expected |= {"version": "2020_10_22", "host": "127.0.0.1", "x-amz-signature": signature}
    return payload.items() >= expected.items()


class IdentityProvider:
    """On loopback. A token's audience is the scope asked for. Set `answer` to replace what /token says."""

    client_id, secret = "ledger:1", "s3cr3t /+@hunter2"

    def __init__(self):
        self.tokens, self.lifetime_s, self.answer, self.requests = [], 3600, None, 0
        self._key = rsa.generate_private_key(65537, 2048)
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, answer = provider._respond(self.path, self.headers, body)
                self.send_response(status)
                self.send_header("Location", "/token")
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_GET = do_POST = respond

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def issue(self, audience="kafka"):
        now = int(time.time())
        claims = {"iss": self.url, "sub": "ledger", "aud": audience, "iat": now, "exp": now + self.lifetime_s}
        self.tokens.append(
            jwt.encode(claims | {"jti": secrets.token_hex(4)}, self._key, "RS256", {"kid": "1"})
        )
        return self.tokens[-1]

    def login(self, secret=None):
        return f"{quote(self.client_id, safe='')}:{quote(secret or self.secret, safe='')}@"

    def _respond(self, path, headers, body):
        if path == "/keys":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
            return 200, {"keys": [key | {"kid": "1", "alg": "RS256", "use": "sig"}]}
        if path == "/iam":
            signed = is_signed_by_aws_rules(json.loads(body))
            return 200 if signed else 403, {"version": "2020_10_22", "request-id": "1"}
        self.requests += 1
        if self.answer:
            return self.answer
        client = [unquote_plus(each) for each in b64decode(headers["Authorization"][6:]).decode().split(":")]
        form = parse_qs(body.decode())
        if client != [self.client_id, self.secret] or form["grant_type"] != ["client_credentials"]:
            return 401, {"error": "invalid_client", "error_description": f"no client {client}"}
        token = self.issue(form.get("scope", ["kafka"])[0])
        return 200, {"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime_s}


class ManagedKafka(Kafka):
    def __init__(self, folder, provider):
        source = Path(__file__).with_name("ManagedBroker.java")
        subprocess.run(["javac", "-proc:none", "-cp", f"{JARS}/*", "-d", folder, source], check=True)
        java = ["-cp", f"{JARS}/*:{folder}", f"-Diam.url={provider.url}/iam"]
        java += [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={provider.url}/keys"]
        super().__init__(folder, PROPERTIES.format(url=provider.url), java=java)
        self.provider = provider

    def login_url(self, login="", **settings):
        query = urlencode({"cafile": self.cafile, "group": secrets.token_hex(4)} | settings)
        return f"kafka://{login}{self.secure_bootstrap}/test-{secrets.token_hex(6)}?{query}"

    def oauth_url(self, secret=None, **settings):
        return self.login_url(self.provider.login(secret), token_url=f"{self.provider.url}/token", **settings)
