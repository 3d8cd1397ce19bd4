"""postino beside its peers: the matrix, the brokers, the load tools, and the report."""


class Failure(Exception):
    """One measurement failed. It is recorded, and the run goes on."""

    status = "failed"


class TimedOut(Failure):
    status = "timed out"


class Unsupported(Failure):
    status = "unsupported"
