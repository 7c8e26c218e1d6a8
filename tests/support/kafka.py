"""A real Apache Kafka broker in KRaft mode on loopback, with a plain and a SASL_SSL listener."""

import base64
import ipaddress
import secrets
import shutil
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, urlencode

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.data import CACHE
from tests.support.servers import Server, free_ports

JARS = CACHE / "kafka"
HOW_TO_GET = "install a JDK, 17 or later, and Maven, then run `make kafka-install`"
JAVA = ["java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{JARS}/*"]

PROPERTIES = """
process.roles=broker,controller
node.id=1
log.dirs={folder}/data
listeners=PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{secure},CONTROLLER://127.0.0.1:{controller}
advertised.listeners=PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{secure}
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
controller.quorum.voters=1@127.0.0.1:{controller}
sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=\
org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.ssl.keystore.type=PEM
listener.name.sasl_ssl.ssl.keystore.location={folder}/broker.pem
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=300
broker.session.timeout.ms=4000
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=1048576
log.retention.check.interval.ms=1000
log.initial.task.delay.ms=1000
num.network.threads=1
num.io.threads=2
"""


def installed():
    return bool(shutil.which("javac")) and any(JARS.glob("kafka_2.13-*.jar"))


def self_signed():
    """A new certificate for 127.0.0.1 and its key, both as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test broker")])
    now = datetime.now(UTC)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=2))
        .add_extension(loopback, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), private


def new_cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class Kafka(Server):
    """`url` is kafka://host:port with no topic; `topic_url()` names a topic that no other test uses."""

    def __init__(self, folder, properties="", ports=None, cluster=None, java=()):
        """`properties` and `java` options override the usual ones."""
        super().__init__(folder / "broker.log")
        self.folder, self.java = folder, [*JAVA, *java]
        port, secure, controller = ports or free_ports(3)
        self.bootstrap = f"127.0.0.1:{port}"
        self.secure_bootstrap = f"127.0.0.1:{secure}"
        self.url = f"kafka://{self.bootstrap}"
        self.user, self.password = "ledger", f"p@ss/{secrets.token_hex(12)}"
        self.cafile = folder / "ca.pem"
        certificate, key = self_signed()
        self.cafile.write_bytes(certificate)
        (folder / "broker.pem").write_bytes(key + certificate)
        self._properties = folder / "broker.properties"
        self._properties.write_text(
            PROPERTIES.format(folder=folder, port=port, secure=secure, controller=controller) + properties
        )
        account = f"SCRAM-SHA-512=[name={self.user},password={self.password}]"
        options = [
            "-c",
            self._properties,
            f"--cluster-id={cluster or new_cluster_id()}",
            "--add-scram",
            account,
        ]
        made = subprocess.run(
            [*self.java, "kafka.tools.StorageTool", "format", *options], capture_output=True, text=True
        )
        assert made.returncode == 0, made.stdout + made.stderr

    def start(self):
        command = [*self.java, "kafka.Kafka", self._properties]
        self.launch(command, lambda: b"Kafka Server started" in self.log.read_bytes())

    def stop(self):
        self.end(signal.SIGTERM)

    def kill(self):
        self.end(signal.SIGKILL)

    def topic_url(self, **settings):
        query = f"?{urlencode(settings)}" if settings else ""
        return f"{self.url}/test-{secrets.token_hex(6)}{query}"

    def secure_topic_url(self, password=None, **settings):
        """A new topic, reached through TLS and SCRAM."""
        secure = {"security": "SASL_SSL", "mechanism": "SCRAM-SHA-512", "cafile": self.cafile}
        login = f"{self.user}:{quote(password or self.password, safe='')}"
        query = urlencode(secure | settings)
        return f"kafka://{login}@{self.secure_bootstrap}/test-{secrets.token_hex(6)}?{query}"


@contextmanager
def three_brokers(folder):
    """A running cluster, as brokers by node id. Each is also a controller, so any one may be lost."""
    free, cluster = free_ports(9), new_cluster_id()
    ports = {node: free[node - 1 :: 3] for node in (1, 2, 3)}
    voters = ",".join(f"{node}@127.0.0.1:{each[2]}" for node, each in ports.items())
    brokers = {}

    def start(node):
        (folder / str(node)).mkdir(parents=True)
        properties = (
            f"node.id={node}\ncontroller.quorum.voters={voters}\noffsets.topic.replication.factor=3\n"
        )
        brokers[node] = Kafka(folder / str(node), properties, ports[node], cluster, ["-Xmx256m"])
        brokers[node].start()

    try:
        with ThreadPoolExecutor(3) as pool:  # None is ready before a majority is up.
            list(pool.map(start, ports))
        yield brokers
    finally:
        for each in brokers.values():
            each.kill()
