"""Resolves class paths with Maven, once, and then compiles and runs with the plain JDK."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import CACHE, ROOT
from .results import Result, run_tests

LIGHT = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
JAVA = ["java", *LIGHT, "-Xmx2g", "-Dfile.encoding=UTF-8"]
JUNIT_RUNNER = Path(__file__).with_name("JUnitRunner.java")


class UnresolvedError(Exception):
    """Maven could not get an artifact."""


def resolve(project: Path, *profiles: str) -> str:
    """The class path of `project`/pom.xml."""
    poms = [project / "pom.xml", ROOT / "examples" / "pom.xml"]
    key = hashlib.sha256(repr([profiles, [pom.read_text() for pom in poms]]).encode()).hexdigest()
    saved = CACHE / f"{project.name}-{key[:12]}.classpath"
    if not saved.exists():
        command = ["mvn", "-B", "-q", "-f", str(poms[0]), *(f"-P{name}" for name in profiles)]
        maven = subprocess.run(
            [*command, "dependency:build-classpath", f"-Dmdep.outputFile={saved}"],
            env={"MAVEN_OPTS": " ".join(LIGHT), **os.environ},
            capture_output=True,
            text=True,
            check=False,
        )
        if maven.returncode:
            errors = re.findall(r"\[ERROR\] (.+)", maven.stdout)
            raise UnresolvedError(errors[0] if errors else maven.stdout + maven.stderr)
    return saved.read_text()


def build(name: str, classpath: str, sources: Sequence[Path]) -> str:
    """Compiles `sources` with every warning as an error, and returns the class path to run them."""
    key = hashlib.sha256(repr([classpath, [path.read_text() for path in sources]]).encode())
    classes = CACHE / "classes" / f"{name}-{key.hexdigest()[:12]}"
    if not classes.exists():
        partial = classes.with_suffix(f".{os.getpid()}")
        # Without -classfile and -path: those warn about the libraries' jars, not about our code.
        lint = ["-Xlint:all,-classfile,-path", "-Werror", "-proc:none", "-encoding", "UTF-8"]
        javac = ["javac", *(f"-J{flag}" for flag in LIGHT), *lint, "-cp", classpath]
        subprocess.run([*javac, "-d", partial, *sources], check=True)
        shutil.move(partial, classes)
    return f"{classes}:{classpath}"


def list_junit(classpath: str, package: str) -> list[str]:
    """Every test under `package`, as Class#method."""
    command = [*JAVA, "-cp", classpath, "JUnitRunner", "list", package]
    return sorted(subprocess.check_output(command, text=True).split())


def run_junit(
    classpath: str,
    tests: Sequence[str],
    logs: Path,
    properties: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
) -> list[Result]:
    """Runs `tests`, each a Class or a Class#method, in one JVM."""
    table = logs / "results.tsv"

    def read() -> list[Result]:
        rows = (line.split("\t") for line in table.read_text().split("\n") if line)
        return [Result(test, failure or None) for test, _seconds, failure in rows]

    defines = [f"-D{key}={value}" for key, value in (properties or {}).items()]
    command = [*JAVA, *defines, "-cp", classpath, "JUnitRunner", "run", str(table), *tests]
    return run_tests(command, logs, read, env)
