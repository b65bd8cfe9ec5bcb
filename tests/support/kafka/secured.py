"""One real Kafka node with a listener for each kind of security, and users with the documented ACLs.

The ACLs are read from the commands in docs/reference/kafka-access.md, so tests hold that page to its word.
`secured_kafka.settings("file-capture")` is a `kafka` section for that user. `.cluster` is the harness's
Cluster, whose plaintext listeners act as a super user.
"""

import base64
import json
import re
import shlex
import time

import pytest
from confluent_kafka import admin
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.support.certificates import STORE_PASSWORD, Authority
from tests.support.kafka.cluster import AUTHORIZER, NEVER_FENCED, Cluster
from tests.support.machine import ROOT

NOBODY = "nobody"  # can log in, and has no ACL
AUDIENCE = "kafka"
BRIEF_SESSION = 2  # seconds, on the listener BRIEF

LISTENERS = {"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_SSL", "BRIEF": "SASL_PLAINTEXT"}
CONTROLLER_LISTENERS = {"CSASL": "SASL_SSL", "CMTLS": "SSL"}

_MODULES = "org.apache.kafka.common.security"
_ISSUER = "test-issuer"
_RESOURCES = {
    "--cluster": admin.ResourceType.BROKER,
    "--topic": admin.ResourceType.TOPIC,
    "--group": admin.ResourceType.GROUP,
    "--transactional-id": admin.ResourceType.TRANSACTIONAL_ID,
}


def documented_acls():
    """(user, resource type, resource name, operation) for everything that the page grants."""
    page = (ROOT / "docs/reference/kafka-access.md").read_text()
    for line in re.findall(r"^acls (--.*)$", page, re.MULTILINE):
        words = shlex.split(line)
        (flag,) = set(words) & set(_RESOURCES)
        name = "kafka-cluster" if flag == "--cluster" else words[words.index(flag) + 1]
        for operation in re.findall(r"--operation (\w+)", line):
            constant = re.sub(r"(?<=.)([A-Z])", r"_\1", operation).upper()
            yield words[1].removeprefix("User:"), _RESOURCES[flag], name, admin.AclOperation[constant]


def password_of(user):
    return f"{user}-pass=word,é"


class SecuredKafka:
    """The certificate of the servers is made out to 127.0.0.1 alone. A client's `CN=x` is `User:CN=x`."""

    def __init__(self, dist, root):
        self.users = [*dict.fromkeys(user for user, *_ in documented_acls()), NOBODY]
        self.authority = Authority(root / "certificates")
        self._identities = {}
        self._token_key = rsa.generate_private_key(65537, 2048)
        keys_url = self._publish_token_key(root / "jwks.json")
        self.cluster = Cluster(
            dist,
            root,
            combined=1,
            listeners=LISTENERS,
            controller_listeners=CONTROLLER_LISTENERS,
            properties=AUTHORIZER | NEVER_FENCED | self._properties(keys_url),
        )
        self.node = self.cluster.nodes[0]
        self.node.jvm_flags.append(f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys_url}")

    def __enter__(self):
        try:
            self.cluster.start()
            self._grant_documented_acls()
            for mechanism in admin.ScramMechanism.SCRAM_SHA_256, admin.ScramMechanism.SCRAM_SHA_512:
                self.set_passwords({user: password_of(user) for user in self.users}, mechanism)
        except BaseException:
            self.cluster.close()
            raise
        return self

    def __exit__(self, *_):
        self.cluster.close()

    def settings(self, user, mechanism="SCRAM-SHA-512", *, brokers=True, controllers=True):
        """A `kafka` section for SASL_SSL. Controllers offer PLAIN and SCRAM."""
        login = {"mechanism": mechanism, "username": user, "password": password_of(user)}
        return self._addresses("SASL", "CSASL", brokers, controllers) | {
            "security_protocol": "SASL_SSL",
            "tls": {"ca_file": str(self.authority.ca_file)},
            "sasl": login,
        }

    def mutual_tls_settings(self, user, *, brokers=True, controllers=True):
        """A `kafka` section for a client certificate that has the user's ACLs."""
        identity = self.identity(user)
        files = {
            "ca_file": self.authority.ca_file,
            "cert_file": identity.cert_file,
            "key_file": identity.key_file,
        }
        return self._addresses("MTLS", "CMTLS", brokers, controllers) | {
            "security_protocol": "SSL",
            "tls": {key: str(path) for key, path in files.items()},
        }

    def identity(self, user):
        if user not in self._identities:
            self._identities[user] = self.authority.issue(user)
        return self._identities[user]

    def token(self, user, lifetime=600, audience=AUDIENCE):
        """A signed JWT for OAUTHBEARER on the listener SASL."""
        now = int(time.time())
        claims = {"sub": user, "iss": _ISSUER, "aud": audience, "iat": now, "exp": now + lifetime}
        signed = ".".join(
            _base64(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims)
        )
        return (
            f"{signed}.{_base64(self._token_key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"
        )

    def set_passwords(self, passwords, mechanism=admin.ScramMechanism.SCRAM_SHA_512):
        """Set SCRAM credentials, and wait until they are in force."""
        info = admin.ScramCredentialInfo(mechanism, 4096)
        changes = [admin.UserScramCredentialUpsertion(u, info, p.encode()) for u, p in passwords.items()]
        for future in (
            self.cluster.admin().alter_user_scram_credentials(changes, request_timeout=120).values()
        ):
            future.result()
        self.cluster.wait_applied()

    def _addresses(self, broker_listener, controller_listener, brokers, controllers):
        section = {"bootstrap_servers": self.node.address(broker_listener)} if brokers else {}
        return section | (
            {"bootstrap_controllers": self.node.address(controller_listener)} if controllers else {}
        )

    def _grant_documented_acls(self):
        literal, allow = admin.ResourcePatternType.LITERAL, admin.AclPermissionType.ALLOW
        bindings = [
            admin.AclBinding(resource, name, literal, principal, "*", operation, allow)
            for user, resource, name, operation in documented_acls()
            for principal in (f"User:{user}", f"User:CN={user}")
        ]
        for future in self.cluster.admin().create_acls(bindings, request_timeout=120).values():
            future.result()

    def _publish_token_key(self, path):
        modulus = self._token_key.public_key().public_numbers().n.to_bytes(256)
        key = {"kty": "RSA", "kid": "1", "alg": "RS256", "use": "sig", "n": _base64(modulus), "e": "AQAB"}
        path.write_text(json.dumps({"keys": [key]}))
        return f"file:{path.resolve()}"

    def _properties(self, keys_url):
        # Kafka reads its configuration as Latin-1.
        users = " ".join(f'user_{user}="{password_of(user)}"' for user in self.users)
        users = users.replace("é", "\\351")
        properties = {
            "auto.create.topics.enable": True,  # so that a client which asks for that is caught
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": self.authority.issue("server").keystore(),
            "ssl.keystore.password": STORE_PASSWORD,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.ca_file,
            "connection.failed.authentication.delay.ms": 0,
            "listener.name.mtls.ssl.client.auth": "required",
            "listener.name.cmtls.ssl.client.auth": "required",
            "listener.name.brief.connections.max.reauth.ms": BRIEF_SESSION * 1000,
            "listener.name.sasl.oauthbearer.sasl.server.callback.handler.class": (
                f"{_MODULES}.oauthbearer.OAuthBearerValidatorCallbackHandler"
            ),
            "sasl.oauthbearer.jwks.endpoint.url": keys_url,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
            "sasl.oauthbearer.expected.issuer": _ISSUER,
        }
        modules = {
            "PLAIN": f"{_MODULES}.plain.PlainLoginModule required {users};",
            "SCRAM-SHA-256": f"{_MODULES}.scram.ScramLoginModule required;",
            "SCRAM-SHA-512": f"{_MODULES}.scram.ScramLoginModule required;",
            "OAUTHBEARER": (
                f'{_MODULES}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="x";'
            ),
        }
        offers = {"sasl": list(modules), "csasl": list(modules)[:3], "brief": ["SCRAM-SHA-512"]}
        for listener, mechanisms in offers.items():
            properties[f"listener.name.{listener}.sasl.enabled.mechanisms"] = ",".join(mechanisms)
            for mechanism in mechanisms:
                properties[f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"] = modules[
                    mechanism
                ]
        return properties


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


@pytest.fixture(scope="session")
def secured_kafka(kafka_dist, tmp_path_factory):
    """Shared by the whole run. Use names of your own on it, and never stop it."""
    with SecuredKafka(kafka_dist, tmp_path_factory.mktemp("secured-kafka")) as kafka:
        yield kafka
