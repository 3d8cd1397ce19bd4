"""The programs under examples/ print what they should, and the README shows two of them."""

import re
import subprocess
import sys

import pytest

from harness import ROOT
from harness.java import JAVA

HELLO = ROOT / "examples" / "hello"


def output(*command: str) -> list[str]:
    return subprocess.check_output(command, text=True, timeout=90).splitlines()


@pytest.mark.parametrize("program", ["Hello.java", "hello.py"])
def test_readme_shows_the_program_verbatim(program: str) -> None:
    assert f"\n{(HELLO / program).read_text()}```" in (ROOT / "README.md").read_text()


def test_hello_programs_get_their_own_message_back() -> None:
    assert output(sys.executable, str(HELLO / "hello.py")) == ["Hello from Python"]
    assert output(*JAVA, "Hello") == ["Hello from Java"]


def test_work_queue_finishes_each_job_once_and_retries_the_failed_one() -> None:
    lines = [re.sub(r"^worker-\d ", "", line) for line in output(*JAVA, "WorkQueue")]
    finished = [f"finished job {job} on attempt {2 if job == 5 else 1}" for job in range(1, 10)]
    assert sorted(lines) == ["failed job 5", *finished]


def test_chat_keeps_private_messages_to_their_recipient() -> None:
    assert output(*JAVA, "Chat") == [
        "red hears green privately: Lunch?",
        "green hears red in the room: Hello, everyone",
        "green hears red privately: At noon",
        "blue hears red in the room: Hello, everyone",
    ]


def test_each_request_gets_its_reply() -> None:
    assert output(*JAVA, "RequestReply") == ["one -> ONE", "two -> TWO", "three -> THREE"]
