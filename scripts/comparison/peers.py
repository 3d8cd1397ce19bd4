"""The peers: how each is installed, and tuned to its best while it syncs before it confirms."""

import json
import shutil
import subprocess
import urllib.request
from collections.abc import Mapping, Sequence
from ctypes.util import find_library
from pathlib import Path
from typing import ClassVar

from harness import CACHE, ROOT
from harness.broker import free_port

from . import Failure, disk
from .broker import Broker
from .rows import Need, Row


class Artemis(Broker):
    name = "artemis"
    rehearses = True
    warm_up: ClassVar[Sequence[str]] = (
        *("256B", "ack-each", "1KiB-non-persistent", "fan-out-1", "producers-100"),
        *("transaction-100", "selector", "groups", "256B", "256B"),
    )
    JAVA_ARGS = (
        "-XX:+UseParallelGC -Xms4g -Xmx4g -XX:AutoBoxCacheMax=20000"
        " --add-opens java.base/jdk.internal.misc=ALL-UNNAMED"
    )
    ACCEPTOR: ClassVar[Mapping[str, str]] = {
        "amqpDuplicateDetection": "false",
        "amqpCredits": "10000",
        "amqpLowCredits": "3000",
    }

    @staticmethod
    def home() -> Path | None:
        return max(CACHE.glob("apache-artemis-*"), default=None)

    def install(self) -> str:
        if not find_library("aio"):
            raise SystemExit("Artemis needs libaio for its fastest journal: install libaio1")
        if home := self.home():
            return home.name.removeprefix("apache-artemis-")
        # scripts/artemis installs it, and then runs whatever the instance holds.
        instance = self.directory / "installer"
        (instance / "etc").mkdir(parents=True)
        (instance / "bin").mkdir()
        (instance / "bin" / "artemis").symlink_to(shutil.which("true") or "/bin/true")
        script = ["env", f"ARTEMIS_DIR={instance}", str(ROOT / "scripts" / "artemis"), "0"]
        subprocess.run(script, check=True)
        return self.install()

    def journal_timeout_ns(self) -> int:
        """The disk's time to sync, which is what Artemis's own tuning sets."""
        return round(disk.sync_seconds(self.directory) * 1e9)

    def launch(self) -> None:
        tls = {
            **self.ACCEPTOR,
            "host": "127.0.0.1",
            "port": str(self.tls_port),
            "sslEnabled": "true",
            "keyStorePath": str(self.setting.tls / "broker.p12"),
            "keyStorePassword": "broker",
        }
        netty = "org.apache.activemq.artemis.core.remoting.impl.netty.NettyAcceptorFactory"
        properties = {
            "securityEnabled": "false",
            "criticalAnalyzer": "false",
            "journalBufferTimeout_AIO": self.journal_timeout_ns(),
            "journalFileSize": 64 << 20,
            "journalPoolFiles": 32,
            "acceptorConfigurations.tls.factoryClassName": netty,
            **{f"acceptorConfigurations.tls.params.{key}": it for key, it in tls.items()},
        }
        for user in ("u0", "u1"):
            divert = {
                "routingName": user,
                "address": "route.in",
                "forwardingAddress": f"route.{user}",
                "filterString": f"user = '{user}'",
                "exclusive": "true",
            }
            properties |= {f"divertConfigurations.{user}.{key}": it for key, it in divert.items()}
        file = self.directory / "broker.properties"
        file.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        env = {
            "ARTEMIS_DIR": str(self.directory / "instance"),
            "ARTEMIS_ACCEPTOR": ";".join(f"{key}={it}" for key, it in self.ACCEPTOR.items()),
            "JAVA_ARGS": f"{self.JAVA_ARGS} -Dbroker.properties={file}",
        }
        self.spawn([ROOT / "scripts" / "artemis", str(self.port), "--aio"], env)


class UnbufferedArtemis(Artemis):
    """With no journal buffer timeout, which can be faster where there is nothing to batch."""

    name = "artemis-unbuffered"
    warm_up = ("256B-non-persistent", "window-1", "transaction-100")

    def takes_part_in(self, row: Row) -> bool:
        return row.is_serial

    def journal_timeout_ns(self) -> int:
        return 0


class RabbitMQ(Broker):
    """Only its quorum queues sync before they confirm. Non-persistent rows get a classic queue, or
    for a topic a stream, which every subscriber reads.
    """

    name = "rabbitmq"
    lacks: ClassVar[Mapping[Need, str]] = {
        Need.DURABLE_SUBSCRIPTIONS: "no durable subscriptions, only a queue for each subscriber",
        Need.SELECTORS: "no selectors on queues",
        Need.GROUPS: "no message groups",
        Need.DELAY: "no delivery delay without a third-party plugin",
        Need.TRANSACTIONS: "no transactions over AMQP 1.0",
    }
    VERSION = "4.2.5"
    HOME = CACHE / f"rabbitmq-{VERSION}"
    SERVER = HOME / "lib" / "rabbitmq" / "sbin" / "rabbitmq-server"
    declared: Sequence[str] = ()

    def install(self) -> str:
        if not self.SERVER.exists():
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(self.HOME)]
            package = [
                "--override-channels",
                "-c",
                "conda-forge",
                f"rabbitmq-server={self.VERSION}",
            ]
            subprocess.run([*create, *package], check=True)
        return self.VERSION

    def launch(self) -> None:
        self.http_port, epmd_port, tls = free_port(), str(free_port()), self.setting.tls
        settings = {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "listeners.ssl.1": f"127.0.0.1:{self.tls_port}",
            "ssl_options.certfile": tls / "broker.pem",
            "ssl_options.keyfile": tls / "broker.key",
            "ssl_options.verify": "verify_none",
            "distribution.listener.interface": "127.0.0.1",
            "management.tcp.ip": "127.0.0.1",
            "management.tcp.port": self.http_port,
            "management_agent.disable_metrics_collector": "true",
            "collect_statistics_interval": 60_000,
            "session_max_per_connection": 1000,
            "link_max_per_session": 20_000,
            "tcp_listen_options.backlog": 4096,
            "tcp_listen_options.nodelay": "true",
            "log.connection.level": "warning",
        }
        # Its defaults allow 170 to 400 messages in flight on a link or a session.
        credit = (
            "{max_link_credit, 4000}, {max_queue_credit, 6000}, {max_incoming_window, 10000},"
            " {quorum_commands_soft_limit, 1024}"
        )
        files = {
            "RABBITMQ_CONFIG_FILE": (
                "rabbitmq.conf",
                "".join(f"{key} = {value}\n" for key, value in settings.items()),
            ),
            "RABBITMQ_ADVANCED_CONFIG_FILE": ("advanced.config", f"[{{rabbit, [{credit}]}}].\n"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": ("plugins", "[rabbitmq_management].\n"),
        }
        for name, text in files.values():
            (self.directory / name).write_text(text)
        env = {
            **{variable: str(self.directory / name) for variable, (name, _) in files.items()},
            "PATH": f"{self.HOME}/bin:/usr/bin:/bin",
            "HOME": str(self.directory),
            "RABBITMQ_MNESIA_BASE": str(self.directory / "data"),
            "RABBITMQ_LOG_BASE": str(self.directory),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_NODENAME": "compare@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            # A scheduler that spins while it waits would take CPU from the load tool.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+sbwt none +sbwtdcpu none +sbwtdio none",
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": epmd_port,
        }
        self.spawn([self.HOME / "bin" / "epmd"], env)
        self.spawn([self.SERVER], env)

    def declare(self, row: Row, name: str) -> list[str]:
        kind = "stream" if row.is_topic else "quorum" if row.is_persistent else "classic"
        is_routed = row.need == Need.ROUTES
        numbers = range(2 if is_routed else row.number("--destinations", 1))
        self.declared = [f"{name}.{n}" for n in numbers]
        address = f"{'topic' if row.is_topic else 'queue'}:///queues/{name}.{{n}}"
        options = ["--address", address]
        if "--request-reply" in row.options:
            self.declared.append(f"{name}.reply")
            options += ["--reply-address", f"/queues/{name}.reply"]
        for queue in self.declared:
            self.call("PUT", f"queues/%2F/{queue}", durable=True, arguments={"x-queue-type": kind})
        if is_routed:
            self.call("PUT", f"exchanges/%2F/{name}", type="headers", durable=True)
            options = ["--address", f"/exchanges/{name}"]
            for n, queue in enumerate(self.declared):
                self.call("POST", f"bindings/%2F/e/{name}/q/{queue}", arguments={"user": f"u{n}"})
                options += ["--from", f"/queues/{queue}"]
        return options

    def tidy(self) -> None:
        for queue in self.declared:
            self.call("DELETE", f"queues/%2F/{queue}")

    def call(self, method: str, path: str, **body: object) -> None:
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.http_port}/api/{path}",
            json.dumps(body).encode(),
            {"Authorization": "Basic Z3Vlc3Q6Z3Vlc3Q=", "Content-Type": "application/json"},
            method=method,
        )
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
        except OSError as error:
            raise Failure(f"{method} {path}: {error}") from None


class JetStream(Broker):
    """Driven by natsload, which takes postino-bench's options."""

    name = "nats"
    lacks: ClassVar[Mapping[Need, str]] = {
        Need.SELECTORS: "no selectors, only subject filters",
        Need.PRIORITIES: "no message priorities",
        Need.GROUPS: "no message groups, only fixed partitions",
        Need.DELAY: "no delivery delay, only schedules that each take a subject",
        Need.ROUTES: "no routing on properties",
        Need.JMS: "no AMQP",
    }
    scheme, tls_scheme = "nats", "tls"
    HOME = CACHE / "nats"

    def install(self) -> str:
        build = ["go", "build", "-o", f"{self.HOME}/", ".", "github.com/nats-io/nats-server/v2"]
        subprocess.run(build, cwd=Path(__file__).with_name("natsload"), check=True)
        version = subprocess.check_output([self.HOME / "nats-server", "--version"], text=True)
        return version.split()[-1].removeprefix("v")

    def load_tool(self) -> Path:
        return self.HOME / "natsload"

    def declare(self, row: Row, name: str) -> list[str]:
        # It syncs each message by itself, so a wider window would only take longer to empty.
        window = ["--window", str(min(row.number("--window", 200), 200))] * row.is_persistent
        return ["--stream", name, *["--topic"] * row.is_topic, *window]

    def launch(self) -> None:
        self.tls_port, tls, config = self.port, self.setting.tls, self.directory / "nats.conf"
        config.write_text(
            f"listen: 127.0.0.1:{self.port}\nmax_payload: 2MB\nmax_pending: 1GB\n"
            f"jetstream {{\nstore_dir: '{self.directory}'\nsync_interval: always\n"
            "max_buffered_msgs: 100000\nmax_buffered_size: 1GB\n}\n"
            f"tls {{ cert_file: '{tls}/broker.pem', key_file: '{tls}/broker.key' }}\n"
            "allow_non_tls: true\n"
        )
        self.spawn([self.HOME / "nats-server", "--config", config])
