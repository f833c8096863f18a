import os
import socket
from contextlib import ExitStack
from unittest import mock

import pytest

from daskforest.flows.server import local_server
from tests.flows.prefect_api import Api, configured


@pytest.fixture(scope="session")
def api(_private_prefect):
    """One Prefect server for all these tests, since starting one is slow."""
    with ExitStack() as stack:
        # It stands for somebody else's, so it has Prefect's own limit.
        with mock.patch.dict(os.environ, PREFECT_SERVER_API_MAX_PARAMETER_SIZE=str(512 * 1024)):
            url = stack.enter_context(local_server())
        yield Api(url)


@pytest.fixture
def absent():
    """Makes a context in which the configured server is a port that nobody listens on."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield lambda: configured(f"http://ann:hunter2@127.0.0.1:{closed.getsockname()[1]}/api")
