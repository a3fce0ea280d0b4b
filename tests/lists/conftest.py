import pytest

from mosaic.calls.lists.chats import forget_lists
from tests.providers.conftest import *  # noqa: F403  (the provider, and the real clients' set-up)


@pytest.fixture(autouse=True)
def new_worker():
    forget_lists()
