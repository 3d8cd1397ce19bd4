"""The order router example, on a broker of its own that is killed while orders flow."""

import os
import random
import subprocess
import threading
import time
from pathlib import Path

import pytest

from harness import ROOT
from harness.broker import serve
from harness.java import JAVA

QUEUES = {"NFL": "orders.nfl", "NBA": "orders.nba", "NHL": "orders.other"}
ORDERS_PER_ROUND = 60


@pytest.mark.parametrize(("rounds", "kill"), [(1, False), (10, True)], ids=["calm", "killed"])
def test_each_order_reaches_its_queue_once(tmp_path: Path, rounds: int, kill: bool) -> None:
    chance = random.Random(1)
    orders = [f"{chance.choice(list(QUEUES))} {n}" for n in range(rounds * ORDERS_PER_ROUND)]
    config = (ROOT / "examples" / "order-router" / "postino.toml").read_text()
    with (
        serve(tmp_path / "broker.log", ["--cores", "2"], config) as broker,
        subprocess.Popen(
            [*JAVA, "OrderRouter"],
            env={**os.environ, "AMQP_URL": broker.url},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as router,
    ):
        assert router.stdin
        assert router.stdout
        # Failover retries for ever, so the program needs an end from outside.
        watchdog = threading.Timer(240, router.kill)
        watchdog.start()
        try:
            for start in range(0, len(orders), ORDERS_PER_ROUND):
                batch = orders[start : start + ORDERS_PER_ROUND]
                print(*batch, sep="\n", file=router.stdin, flush=True)
                victim = chance.choice(batch[:10]) if kill else None
                for order in batch:
                    assert router.stdout.readline() == f"sent: {order}\n"
                    if order == victim:
                        time.sleep(chance.random() / 500)
                        broker.kill()
                        broker.start()
            router.stdin.close()
            assert router.stdout.read().splitlines() == [
                f"{queue}: {order}"
                for kind, queue in QUEUES.items()
                for order in orders
                if order.startswith(kind)
            ]
            assert router.wait() == 0
        finally:
            watchdog.cancel()
            router.kill()
