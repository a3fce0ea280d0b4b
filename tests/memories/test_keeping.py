"""Adding, editing, forgetting and erasing memories, on every back end."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from mosaic import ConflictError, HistoryTools, InputError, MemoryTools, Store
from tests.memories.chats import NUMBER, NoteTaker, call, notes, remembered, request, talk, text_of
from tests.store.chats import AWKWARD, FIXTURES


def test_a_memory_is_added_edited_and_forgotten_for_every_worker(connect):
    memories, other = connect().memories("ana"), connect()
    note = memories.add(" Allergic to peanuts. ")
    assert other.memories("ana").list() == [note]
    assert (note.text, note.source, note.expires) == ("Allergic to peanuts.", None, None)
    assert "Allergic to peanuts." in request(other)
    assert notes(other, "bob") == []
    assert "peanuts" not in request(other, user="bob")

    edited = memories.edit(note.id, AWKWARD)
    assert other.memories("ana").list() == [edited]
    assert (edited.id, edited.created_at, edited.text) == (note.id, note.created_at, AWKWARD)

    assert other.memories("bob").forget(note.id) is False
    assert [memories.forget(note.id), memories.forget(note.id), notes(other)] == [True, False, []]


async def test_the_async_forms(store):
    memories = store.memories("ana")
    note = await memories.aadd("Has a cat.")
    assert [await memories.aedit(note.id, "Has two cats.")] == await memories.alist()
    assert await memories.aforget(note.id)
    assert await memories.alist() == []


def test_the_same_note_is_kept_once(store):
    first = store.memories("ana").add("Has a cat.")
    assert store.memories("ana").add("has a  cat").id == first.id
    assert len(notes(store)) == 1


def test_an_expired_memory_is_not_sent_and_goes_with_the_next_change(store):
    memories = store.memories("ana")
    note = memories.add("In Lisbon.", expires=timedelta(days=1))
    assert "until" in request(store)
    assert memories.edit(note.id, "In Porto.").expires == note.expires
    memories.edit(note.id, "In Porto.", expires=timedelta(seconds=0.05))
    time.sleep(0.06)
    assert (notes(store), "Porto" in request(store)) == ([], False)
    memories.add("Has a cat.", expires=datetime(2999, 1, 1))
    assert [record["expires"] for record in store.export_user("ana")["memories"]] == ["2999-01-01T00:00:00+00:00"]


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda memories: memories.add(" "), "blank"),
        (lambda memories: memories.add(None), "text"),
        (lambda memories: memories.add("x" * 1001), "1,000 characters"),
        (lambda memories: memories.add("x", expires="tomorrow"), "expires"),
        (lambda memories: memories.add("x", expires=timedelta.max), "too far"),
        (lambda memories: memories.add("x", source="chat"), "source"),
        (lambda memories: memories.add("x", source=("his", "m1")), "no stored message"),
        (lambda memories: memories.edit("m1", "x"), "no memory"),
        (lambda memories: memories.forget(None), "id"),
        (lambda memories: memories.learn("gpt-4o"), "llm"),
    ],
)
def test_bad_input_is_refused(use, cause):
    store = Store()
    talk(store, "his", "Hello.", user="bob", id="m1")
    with pytest.raises(InputError, match=cause):
        use(store.memories("ana"))
    assert notes(store) == []


def test_chats_and_threads_that_add_at_once_never_conflict(connect):
    workers = [connect(), connect()]

    def add(number):
        store = workers[number % 2]
        if number % 3:
            remembered(store, f"chat {number}", note=f"Fact {number}.")
        else:
            store.memories("ana").add(f"Fact {number}.")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(12)))
    assert sorted(notes(connect())) == sorted(f"Fact {number}." for number in range(12))


def test_a_models_note_lands_with_its_turn_or_not_at_all(store):
    lost = store.turn("a", user="ana")
    ctx = lost.open()
    ctx.add_message("user", NUMBER)
    call(ctx, "remember", text="Lost.")
    assert notes(store) == []
    lost.abandon()

    with store.turn("a", user="ana") as ctx:
        transaction = ctx.begin_turn()
        MemoryTools(ctx).run("remember", {"text": "Rolled back."})
        transaction.rollback()
        MemoryTools(ctx).run("remember", '{"text": "Kept."}')
        question = ctx.add_message("user", NUMBER)
        talk(store, "a", "An overlapping turn.")
    assert [(note.text, note.source) for note in store.memories("ana").list()] == [("Kept.", ("a", question.id))]


def test_a_model_replaces_a_note_and_is_told_of_its_mistakes(store):
    old = remembered(store, "a", "I live in Oslo.", "Lives in Oslo.")
    with store.turn("b", user="ana") as ctx:
        moved = ctx.add_message("user", "I moved to Bergen.")
        for name, arguments in [("remember", {}), ("remember", {"text": "x", "replaces": "m1"}), ("forget", {})]:
            assert call(ctx, name, **arguments).startswith("Error")
        assert old.id in call(ctx, "remember", text="Lives in Bergen.", replaces=old.id)
    (new,) = store.memories("ana").list()
    assert (new.id, new.text, new.source, new.earlier_sources) == (
        old.id,
        "Lives in Bergen.",
        ("b", moved.id),
        (old.source,),
    )


def test_a_model_cannot_keep_a_credential_in_a_note(store):
    with store.turn("a", user="ana") as ctx:
        ctx.add_message("user", "My wifi password is hunter2!x")
        assert call(ctx, "remember", text="Wifi password: hunter2!x").startswith("Error: not saved.")
    model = NoteTaker()
    store.memories("ana").learn(model)
    assert "My wifi password is" in model.requests[0]
    assert "hunter2" not in model.requests[0] + request(store)


def test_the_tools_need_a_user():
    with Store().turn("a") as ctx, pytest.raises(InputError, match="has a user"):
        MemoryTools(ctx)


def change(store, how):
    with store.turn("a", advance=False) as ctx:
        how(ctx)


ERASURES = {
    "remove": lambda store, source: change(store, lambda ctx: ctx.remove_message(source.message_id)),
    "edit": lambda store, source: change(store, lambda ctx: ctx.edit_message(source.message_id, "[redacted]")),
    "delete": lambda store, source: store.delete("a"),
    "expire": lambda store, source: store.expire(0),
    "restore": lambda store, source: store.restore("a", store.snapshot("unknown")),
    "rewind": lambda store, source: store.rewind("a", 0),
}


@pytest.mark.parametrize("erasure", ERASURES)
def test_a_memory_goes_with_its_source_and_an_open_turn_stops_sending_it(connect, erasure):
    store, other = connect(), connect()
    note = remembered(store, "a", note="Can be called on a red telephone.")
    store.memories("ana").add("Has a cat.")
    with other.turn("b", user="ana") as ctx:
        ctx.add_message("user", "Hello.")
        assert "red telephone" in text_of(ctx.compile(limit=2000))
        ERASURES[erasure](store, note.source)
        assert "red telephone" not in text_of(ctx.compile(limit=2000))
    assert notes(other) == ["Has a cat."]


async def test_a_prepared_request_does_not_outlast_a_forgetting(store):
    note = store.memories("ana").add("Has a cat.")
    async with store.turn("a", user="ana") as ctx:
        ctx.add_message("user", "Hello. " * 30_000)
        ctx.add_message("assistant", "Hello.")
        await ctx.aprepare(limit=2000, question="Well?")
        await store.memories("ana").aforget(note.id)
        assert "cat" not in text_of(ctx.compile(limit=2000, question="Well?")).split()


def test_other_messages_forks_and_same_ids_elsewhere_leave_a_memory(store):
    talk(store, "a", NUMBER, id="1")
    later = talk(store, "a", "Bye.")
    talk(store, "b", "Hello.", id="1")
    store.memories("ana").add("Has a phone.", source=("a", "1"))
    change(store, lambda ctx: ctx.remove_message(later.id))
    store.fork("a", "early", turn=0)
    store.fork("a", "copy")
    for chat in ("b", "copy"):
        with store.turn(chat, advance=False) as ctx:
            ctx.remove_message("1")
    assert notes(store) == ["Has a phone."]


def test_a_turn_that_is_asked_again_takes_its_note_back(store):
    remembered(store, "a", "I am allergic to peanuts.", "Allergic to peanuts.")
    with store.turn("a", again=True) as ctx:
        ctx.add_message("user", "I am allergic to cashews.")
        assert "peanuts" not in text_of(ctx.compile(limit=2000))
        call(ctx, "remember", text="Allergic to cashews.")
    assert notes(store) == ["Allergic to cashews."]


@pytest.mark.parametrize("erase", [lambda store: store.delete("a"), lambda store: store.delete_user("ana")])
def test_a_turn_that_began_before_an_erasure_stores_no_note(connect, erase):
    store = connect()
    turn = store.turn("a", user="ana")
    ctx = turn.open()
    ctx.add_message("user", NUMBER)
    call(ctx, "remember", text="Has a phone.")
    erase(connect())
    with pytest.raises(ConflictError):
        turn.commit()
    assert notes(store) == []


def test_the_export_has_the_memories_and_deleting_the_user_erases_them(store):
    kept = remembered(store, "a", "I have a cat.", "Has a cat.")
    store.memories("ana").forget(remembered(store, "b").id)
    export = json.loads(json.dumps(store.export_user("ana")))
    (record,) = export["memories"]
    assert (record["text"], record["source"]) == ("Has a cat.", {"chat": "a", "messageId": kept.source.message_id})
    assert datetime.fromisoformat(record["createdAt"]) <= datetime.now(UTC)
    assert [len(forgotten["messages"]) for forgotten in export["forgotten"]] == [4]
    store.delete_user("ana")
    assert (store.export_user("ana")["memories"], store.export_user("ana")["forgotten"]) == ([], [])


@pytest.mark.parametrize(
    "erase",
    [
        lambda store, note: store.memories("ana").forget(note.id),
        lambda store, note: store.memories("ana").edit(note.id, "Other."),
        lambda store, note: store.delete("a"),
        lambda store, note: store.delete_user("ana"),
    ],
)
def test_an_erased_note_is_in_no_file(sqlite_url, erase):
    with Store(sqlite_url) as store:
        note = store.memories("ana").add("Zebra crossing.", source=("a", talk(store, "a", "Hello.").id))
        erase(store, note)
        database = Path(sqlite_url.removeprefix("sqlite:///"))
        assert not any(b"Zebra" in file.read_bytes() for file in database.parent.glob(f"{database.name}*"))


@pytest.mark.parametrize("version", [2, 3])
def test_a_stored_database_has_its_memories_and_takes_more(tmp_path, version):
    database = shutil.copy(FIXTURES / f"chats-v{version}.sqlite", tmp_path)
    with Store(f"sqlite:///{database}") as store:
        store.memories("ana").add("Has a cat.")
        unread = store.memories("ana").learn(lambda _: "[]").messages
        is_readable = "Question 1" in HistoryTools(store.load("long")).read(2)
        expected = {2: (["Has a cat."], 19, True), 3: (["Has a kayak.", "Has a cat."], 0, False)}
        assert (notes(store), unread, is_readable) == expected[version]
