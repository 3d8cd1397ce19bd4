"""Runs test processes, reads their results, and prints the verdict.

A skipped test is a failed test, and so is a process that ends badly without naming one.
"""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from . import CACHE, ROOT
from .broker import BrokerError, binary, serve, user_config

PROCESS_SECONDS_MAX = 900


@dataclass(frozen=True)
class Result:
    test: str
    failure: str | None = None


@dataclass(frozen=True)
class Batch:
    """Tests that share one broker. `run` takes its URL and a directory for logs.

    With `login`, the broker has one user, whose name and password are both j2ee.
    """

    name: str
    run: Callable[[str, Path], list[Result]]
    flags: Sequence[str] = ()
    config: str = ""
    login: bool = False


@dataclass
class Runner:
    """Gives each batch a fresh postino or, if there are `urls`, one of those brokers to itself."""

    name: str
    jobs: int
    urls: list[str] = field(default_factory=list)

    def run(self, batches: Sequence[Batch]) -> list[Result]:
        shutil.rmtree(self.logs, ignore_errors=True)
        if not self.urls:
            binary()
        idle = list(self.urls)

        def run_on_a_broker(batch: Batch) -> list[Result]:
            if not self.urls:
                return self.run_batch(batch, None)
            url = idle.pop()
            try:
                return self.run_batch(batch, url)
            finally:
                idle.append(url)

        pool = ThreadPoolExecutor(len(self.urls) or self.jobs)
        try:
            return [result for results in pool.map(run_on_a_broker, batches) for result in results]
        finally:
            pool.shutdown(cancel_futures=True)

    def run_batch(self, batch: Batch, url: str | None) -> list[Result]:
        logs = self.logs / batch.name
        logs.mkdir(parents=True)
        results: list[Result] = []
        try:
            if url:
                results = batch.run(url, logs)
            else:
                config = batch.config + (user_config("j2ee", "j2ee") if batch.login else "")
                with serve(logs / "broker.log", batch.flags, config) as broker:
                    results = batch.run(broker.url, logs)
        except (BrokerError, subprocess.CalledProcessError) as error:
            results.append(Result(f"broker of {batch.name}", str(error)))
        failed = [result for result in results if result.failure]
        verdict = f"{len(failed)} of {len(results)} FAILED, see {logs}" if failed else "ok"
        print(f"{batch.name}: {len(results)} tests, {verdict}", flush=True)
        return results

    @property
    def logs(self) -> Path:
        return CACHE / "logs" / (f"{self.name}-at-url" if self.urls else self.name)


def run_tests(
    command: Sequence[str | Path],
    logs: Path,
    read: Callable[[], list[Result]],
    env: Mapping[str, str] | None = None,
    cwd: Path = ROOT,
) -> list[Result]:
    """Runs `command` into `logs`/output.log, ends what it left running, and calls `read`."""
    with (logs / "output.log").open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        ending = f"exit status {process.wait(PROCESS_SECONDS_MAX)}"
    except subprocess.TimeoutExpired:
        ending = f"no end within {PROCESS_SECONDS_MAX} s"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    status = process.wait()
    results = []
    with suppress(FileNotFoundError, ElementTree.ParseError):
        results = read()
    if not results or status < 0 or (status and not any(result.failure for result in results)):
        results.append(Result(logs.name, f"{ending} after {len(results)} tests; see {output.name}"))
    return results


def run_node(file: Path, logs: Path, env: Mapping[str, str]) -> list[Result]:
    """Runs a file of `node:test` tests."""
    xml = logs / "results.xml"
    command = ["node", "--test-reporter=junit", f"--test-reporter-destination={xml}", str(file)]
    return run_tests(command, logs, lambda: read_junit_xml(xml), env)


def read_junit_xml(path: Path) -> list[Result]:
    results = []
    for case in ElementTree.parse(path).iter("testcase"):
        faults = [child for child in case if child.tag in ("failure", "error", "skipped")]
        failure = f"{faults[0].tag}: {faults[0].get('message')}" if faults else None
        results.append(Result(case.attrib["name"], failure))
    return results


def report(results: Sequence[Result]) -> int:
    """Prints each failure and the totals, and returns the exit status."""
    failed = [result for result in results if result.failure]
    for result in failed:
        print(f"FAILED {result.test}\n    {str(result.failure)[:1500]}")
    print(f"{len(results) - len(failed)} passed, {len(failed)} failed")
    return int(bool(failed) or not results)
