"""Stored counts and indexes are a cache: a fixture guards their version, and what cannot be used is rebuilt."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from mosaic import Store
from mosaic.compiler.history import stored
from mosaic.search.index import Index
from tests.compiler.chats import prose, reply, user
from tests.store.chats import FIXTURES
from tests.store.index_fixture import COMMAND, FIXTURE, advice, unversioned_changes
from tests.store.test_databases import execute

CHATS = ("old", "new")
EXCHANGES = 30


def form_in_a_new_process(setup="", hash_seed=1):
    program = f"{setup}\nfrom tests.store.index_fixture import main; main()"
    environment = {**os.environ, "PYTHONHASHSEED": str(hash_seed)}
    command = [sys.executable, "-c", program, "--print"]
    done = subprocess.run(command, cwd=FIXTURES.parents[1], env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def test_what_is_stored_changes_only_with_the_version():
    fixture, form = json.loads(FIXTURE.read_text()), form_in_a_new_process()
    if changes := unversioned_changes(fixture, form):
        pytest.fail(advice(changes), pytrace=False)
    assert form == fixture, f"The version, or the set of constants in use, has changed. Run `{COMMAND}`."


def test_the_fixture_notices_constants_and_wording_but_no_hash_seed():
    setup = (
        "from mosaic import tuning; from mosaic.compiler import wording; from mosaic.search import index\n"
        "index.LONG_REPLY_CHARACTERS += 1\n"  # too little to change a stored value of the fixture's chat
        "tuning.WINDOW_STEP_SHARE = 0.5\n"  # on which nothing stored depends
        "omitted = wording.omitted_result\n"
        "wording.omitted_result = lambda *given: omitted(*given).replace('Result', 'Output')"
    )
    changes = unversioned_changes(json.loads(FIXTURE.read_text()), form_in_a_new_process(setup, hash_seed=2))
    assert changes[0] == "mosaic.search.index.LONG_REPLY_CHARACTERS"
    assert {change.partition(": ")[2] for change in changes[1:]} == {"counted texts"}


def fill(store):
    """Two chats of one user. `chats-v2-indexed.sqlite` is what release 0.2.0 stored for this, and for `take_turn`."""
    for chat in CHATS:
        with store.turn(chat, user="ana") as ctx:
            for number in range(EXCHANGES):
                ctx.add_messages([user(f"{chat} {number}: {prose(number, 6)}"), reply(prose(-number, 12))])


def take_turn(store):
    with store.turn("new") as ctx:
        ctx.add_message("user", "Hello again.")
        return ctx.compile(limit=600, question=f"What did I say about {prose(3, 6)}?", recall="user").to_openai()


@pytest.fixture
def cold_turn(monkeypatch):
    """Takes a turn as a new worker would, and gives the set of chats whose first message it had to index."""

    def take(url):
        indexed, add = [], Index.add
        with monkeypatch.context() as patch, Store(url) as store:
            patch.setattr(Index, "add", lambda index, text, **more: indexed.append(text) or add(index, text, **more))
            with Store() as uncached:
                for chat in CHATS:
                    uncached.restore(chat, store.snapshot(chat))
                expected = take_turn(uncached)
            indexed.clear()
            assert take_turn(store) == expected
        assert "old 3: " in str(expected)
        return {chat for chat in CHATS if any(text.startswith(f"{chat} 0: ") for text in indexed)}

    return take


@pytest.fixture
def indexed_url(url):
    with Store(url) as store:
        fill(store)
        take_turn(store)
    return url


def stored_versions(url):
    return {key.partition(" ")[0] for (key,) in execute(url, "SELECT key FROM mosaic_volumes")}


def test_entries_of_another_version_are_ignored_and_replaced(indexed_url, cold_turn, monkeypatch):
    assert cold_turn(indexed_url) == set()
    monkeypatch.setattr(stored, "INDEX_VERSION", stored.INDEX_VERSION * 10)
    assert cold_turn(indexed_url) == {"old", "new"}
    assert stored_versions(indexed_url) == {stored.version_key()}
    assert cold_turn(indexed_url) == set()


def test_entries_of_release_0_2_0_are_ignored_and_replaced(tmp_path, cold_turn):
    url = f"sqlite:///{shutil.copy(FIXTURES / 'chats-v2-indexed.sqlite', tmp_path)}"
    assert execute(url, "SELECT count(DISTINCT owner) FROM mosaic_volumes") == [(2,)]
    assert cold_turn(url) == {"old", "new"}
    assert stored_versions(url) == {stored.version_key()}
    assert cold_turn(url) == set()


@pytest.mark.parametrize("damage", ["record = substr(record, 2)", "record = substr(record, 1, 0)", "stop = stop - 2"])
def test_damaged_entries_are_rebuilt(indexed_url, cold_turn, damage):
    execute(indexed_url, f"UPDATE mosaic_volumes SET {damage}")
    assert cold_turn(indexed_url) == {"old", "new"}
    assert cold_turn(indexed_url) == set()
