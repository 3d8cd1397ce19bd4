"""Certificates for one test run, made with openssl and keytool as an operator would make them."""

import subprocess
from pathlib import Path

STORE_PASSWORD = "changeit"
RSA = ("-newkey", "rsa:2048")
P256 = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")


def make(directory: Path) -> str:
    """Writes NAME.pem and NAME.key for `ca`, `broker` and the client `alice`, and a self-signed
    `impostor` that also claims to be alice. Returns a `[tls]` table for a free loopback port."""
    directory.mkdir(parents=True, exist_ok=True)

    def issue(file: str, name: str, *options: str) -> None:
        files = ("-keyout", f"{file}.key", "-out", f"{file}.pem")
        subject = ("-subj", f"/O=Tests/CN={name}")
        run(directory, "openssl", "req", "-x509", "-noenc", *files, *subject, *options)

    leaf = ("-addext", "basicConstraints=CA:false")
    signed = ("-CA", "ca.pem", "-CAkey", "ca.key", *leaf)
    issue("ca", "Authority", *P256)
    issue("broker", "localhost", *RSA, *signed, "-addext", "subjectAltName=DNS:localhost")
    issue("alice", "alice", *P256, *signed)
    issue("impostor", "alice", *P256, *leaf)
    files = {"certificate": "broker.pem", "key": "broker.key", "client_ca": "ca.pem"}
    keys = "".join(f'{key} = "{directory / file}"\n' for key, file in files.items())
    return f'[tls]\nlisten = "127.0.0.1:0"\n{keys}'


def make_java_stores(directory: Path) -> None:
    """Adds ca.p12 and alice.p12 to what `make` wrote."""
    trust = ("-file", "ca.pem", "-keystore", "ca.p12", "-storepass", STORE_PASSWORD)
    run(directory, "keytool", "-importcert", "-noprompt", *trust)
    own = ("-in", "alice.pem", "-inkey", "alice.key", "-out", "alice.p12")
    run(directory, "openssl", "pkcs12", "-export", *own, "-passout", f"pass:{STORE_PASSWORD}")


def run(directory: Path, *command: str) -> None:
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
