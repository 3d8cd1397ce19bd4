"""Installs the Python and JavaScript packages that tests and linters use, once per list."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from . import CACHE, ROOT


def python() -> Path:
    """The `bin` directory of a virtual environment with tests/interop/requirements.txt."""
    venv = CACHE / "venv"
    requirements = ROOT / "tests" / "interop" / "requirements.txt"
    pip = [f"{venv}/bin/pip", "install", "-q", "--disable-pip-version-check", f"-r{requirements}"]
    install_once(requirements, venv, [sys.executable, "-m", "venv", venv], pip)
    return venv / "bin"


def node(project: Path) -> None:
    npm = ["npm", "ci", "--no-audit", "--no-fund", "--prefix", str(project)]
    install_once(project / "package-lock.json", project / "node_modules", npm)


def install_once(wanted: Path, into: Path, *commands: Sequence[str | Path]) -> None:
    stamp = into / ".installed"
    if not stamp.exists() or stamp.read_bytes() != wanted.read_bytes():
        for command in commands:
            subprocess.run(command, check=True)
        stamp.write_bytes(wanted.read_bytes())
