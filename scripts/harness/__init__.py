"""What the test scripts share: a broker on loopback, the clients' toolchains, and results."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "target" / "suites"
