"""Editing, rewinding, forking and erasing, against a simple model of them."""

import copy
import random
from pathlib import Path

import pytest

from mosaic import ConflictError, InputError, Slot, Store, ToolCall
from mosaic.context.copies import ERASED_COPY
from tests.compiler.chats import prose, small_talk, text
from tests.store.chats import HINT, LANGUAGE, PLAN, say, texts
from tests.store.chats import turns as numbers

USERS = {"a": "ana", "b": "ana", "c": "bob", "d": "bob"}


class Model:
    """A chat is a list of turns, each with its texts and the plan that it set, if any."""

    def __init__(self):
        self.chats, self.versions, self.languages, self.erased = {}, {}, {}, set()

    def texts(self, turns):
        return [said for turn in turns for said in turn["texts"]]

    def plan(self, turns):
        return next((turn["plan"] for turn in reversed(turns) if turn["plan"]), None)

    def rewind(self, chat, turn):
        self.versions.setdefault(chat, []).insert(0, copy.deepcopy(self.chats[chat]))
        del self.chats[chat][turn:]

    def erase(self, chat, old, new):
        for turn in (turn for turns in (self.chats[chat], *self.versions.get(chat, ())) for turn in turns):
            turn["texts"] = [new if said == old else said for said in turn["texts"] if new or said != old]

    def delete(self, chat):
        self.versions.pop(chat, None)
        return self.chats.pop(chat, None) is not None

    def holds(self):
        versions = [version for versions in self.versions.values() for version in versions]
        return {said for turns in (*self.chats.values(), *versions) for said in self.texts(turns)}


def play(chance, model, store, step):
    chat, action = chance.choice(list(USERS)), chance.choices(range(7), (10, 3, 2, 1, 1, 0.4, 0.2))[0]
    turns, user = model.chats.get(chat), USERS[chat]
    if action in (0, 3) or not turns:
        if again := bool(action == 3 and turns):
            model.rewind(chat, len(turns) - 1)
        said = [f"said-{step}-{n}. {prose(step, 12)}" for n in range(chance.choice([2, 2, 2, 40]))]
        with store.turn(chat, user=user, again=again) as ctx:
            for number, content in enumerate(said):
                ctx.add_message(("user", "assistant")[number % 2], content)
            if plan := chance.choice([None, f"{'step ' * 50}{step}"]):
                ctx.set(PLAN, plan)
            if chance.random() < 0.2:
                ctx.set(LANGUAGE, model.languages.setdefault(user, str(step)))
            ctx.compile(limit=400, question="What was said?", recall="user")
        model.chats.setdefault(chat, []).append({"texts": said, "plan": plan})
    elif action == 1 and model.texts(turns):
        with store.turn(chat, advance=False) as ctx:
            message, new = chance.choice(ctx.all_messages()), chance.choice([None, f"said-{step}-0."])
            ctx.edit_message(message.id, new) if new else ctx.remove_message(message.id)
        model.erase(chat, message.content, new)
    elif action == 2:
        store.rewind(chat, turn := chance.randrange(len(turns)))
        model.rewind(chat, turn)
    elif action == 4:
        twin, turn = (
            next(other for other in USERS if USERS[other] == user and other != chat),
            chance.randrange(len(turns)) + 1,
        )
        assert store.delete(twin) == model.delete(twin)
        store.fork(chat, twin, turn=turn)
        model.chats[twin] = copy.deepcopy(turns[:turn])
    elif action == 5:
        assert store.delete(chat) == model.delete(chat)
    elif action == 6:
        assert store.delete_user(user) == [chat for chat in USERS if USERS[chat] == user and model.delete(chat)]
        model.languages.pop(user, None)
    return chat


@pytest.mark.parametrize("seed", range(3))
def test_every_back_end_agrees_with_the_model(connect, seed):
    chance, model, workers, seen = random.Random(seed), Model(), [connect(), connect()], set()
    for step in range(120):
        chat = play(chance, model, chance.choice(workers), step)
        reader, expected = chance.choice([*workers, connect()] if step % 9 == 0 else workers), model.chats.get(chat, [])
        loaded = reader.load(chat, user=USERS[chat])
        assert (texts(loaded), loaded.get(PLAN)) == (model.texts(expected), model.plan(expected))
        assert (loaded.get(LANGUAGE), reader.chats()) == (model.languages.get(USERS[chat]), sorted(model.chats))
        versions = [(texts(version), version.get(PLAN)) for version in reader.versions(chat)]
        assert versions == [(model.texts(turns), model.plan(turns)) for turns in model.versions.get(chat, [])]
        gone, seen = seen - model.holds(), model.holds()
        if reader.key.startswith("sqlite") and gone:
            files = b"".join(path.read_bytes() for path in Path(reader.key[10:]).parent.glob("*[bl]"))
            assert [said for said in gone if said.partition(" ")[0].encode() in files] == []


def test_an_edit_keeps_the_id_and_forgets_what_was_made_from_the_text(store, connect):
    options = {"limit": 600, "question": "The pin?"}
    options["summarizer"] = lambda request: "The pin is QX77." if "QX77" in request else "No pin."
    options["embed"] = lambda passages: [[1.0, float("QX77" in passage)] for passage in passages]
    with store.turn("a") as ctx:
        secret = ctx.add_message("user", "The pin is QX77.")
        ctx.add_messages(small_talk(60)[1:])
        ctx.prepare(**options)
    (other := connect()).load("a").compile(**options)
    assert "QX77" in str(store.snapshot("a")["derived"])
    vectors = len(store.snapshot("a")["embeddings"])
    with store.turn("a") as ctx:
        ctx.edit_message(secret.id, "The pin is [removed].")
    edited = other.load("a").all_messages()[0]
    assert (edited.id, edited.timestamp, edited.content) == (secret.id, secret.timestamp, "The pin is [removed].")
    assert "QX77" not in text(other.load("a").compile(**options)) + str(other.snapshot("a")["derived"])
    assert len(other.snapshot("a")["embeddings"]) == vectors - 1


def test_a_question_that_was_asked_again_is_erased_from_the_versions_too(store):
    for again in (False, True):
        say(store, "a", "My pin is QX77.", again=again)
    with store.turn("a") as ctx:
        ctx.remove_message(ctx.all_messages()[0].id)
    assert [texts(version) for version in store.versions("a")] == [[]]


def test_an_edit_puts_its_new_text_only_in_versions_of_the_same_turn(store):
    for question in ("Hi", "Yes"):
        say(store, "a", question)
    store.rewind("a", 1)
    for question, again in (("Wait", False), ("Yes", False), ("Yes", True)):
        say(store, "a", question, again=again)
    with store.turn("a", advance=False) as ctx:
        ctx.edit_message(ctx.all_messages()[-1].id, "No")
    assert [texts(version) for version in store.versions("a")] == [["Hi", "Wait", "No"], ["Hi", "[Erased.]"]]


def test_a_rewind_restores_slots_and_the_counter(store, connect):
    for turn in range(4):
        with store.turn("a", user="ana") as ctx:
            ctx.add_message("user", str(turn))
            for slot in (PLAN, HINT, LANGUAGE):
                ctx.set(slot, str(turn))
    running = store.turn("a")
    running.open().add_message("user", "late")
    connect().rewind("a", 2)
    with pytest.raises(ConflictError):
        running.commit()
    assert [store.load("a").get(slot) for slot in (PLAN, HINT, LANGUAGE)] == ["1", "1", "3"]
    say(store, "a", "new")
    assert (numbers(store.load("a")), [write.value for write in store.slot_history("a", PLAN)]) == (
        [0, 1, 2],
        ["0", "1"],
    )
    store.rewind("a", 0)
    say(connect(), "a", "first")
    assert numbers(store.load("a")) == [0]


def test_a_failed_regeneration_changes_nothing(store):
    say(store, "a", "one")
    with pytest.raises(TimeoutError), store.turn("a", again=True):
        raise TimeoutError
    assert (texts(store.load("a")), store.versions("a")) == (["one"], [])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda store: store.rewind("a", 5), "last turn is 0"),
        (lambda store: store.rewind("missing", 0), "no chat"),
        (lambda store: store.fork("missing", "b"), "no chat"),
        (lambda store: store.fork("a", "a"), "already"),
        (lambda store: store.load("a").remove_message("nothing"), "no message"),
    ],
)
def test_what_cannot_be_done_is_refused(store, call, cause):
    say(store, "a", "one")
    with pytest.raises(InputError, match=cause):
        call(store)
    assert texts(store.load("a")) == ["one"]


@pytest.mark.parametrize("erase", [lambda store: store.delete("a"), lambda store: store.expire(0)])
def test_deleted_text_is_in_neither_sqlites_file_nor_its_log(sqlite_url, erase):
    with Store(sqlite_url) as store, Store(sqlite_url) as other:
        say(store, "a", "My pin is QX77-QX77.")
        other.load("a")
        files = [Path(store.key[10:] + suffix) for suffix in ("", "-wal")]
        assert any(b"QX77-QX77" in path.read_bytes() for path in files)
        erase(store)
        assert not any(b"QX77-QX77" in path.read_bytes() for path in files)


def test_a_growing_slot_takes_linear_room(sqlite_url):
    notes = Slot("notes", list[str])
    with Store(sqlite_url) as store:
        for turn in range(300):
            with store.turn("a") as ctx:
                ctx.update(notes, lambda old, turn=turn: [*(old or []), f"é{turn:0100}"])
        assert [len(write.value) for write in store.slot_history("a", notes)] == list(range(1, 301))
    assert Path(store.key[10:]).stat().st_size < 400_000


def test_imported_messages_get_turns_and_no_invented_date(store, connect):
    with store.turn("a") as ctx:
        ctx.add_messages(small_talk(100))
    loaded = connect().load("a")
    assert numbers(loaded) == [number // 2 for number in range(200)]
    assert len(loaded.compile({"messages": {"turns": {"last": 3}}}, limit=9000).messages) == 6
    assert "[20" not in text(loaded.compile(limit=900, question="What was question 7?"))


@pytest.mark.parametrize("owner", [None, "ana"])
def test_an_erasure_reaches_the_quotes_that_an_overlapping_turn_has_stored(store, connect, owner):
    with store.turn("a", user=owner) as ctx:
        secret = ctx.add_message("user", "My PIN is 4711.")
    with store.turn("a", advance=False) as erasing:
        erasing.remove_message(secret.id)
        with connect().turn("a") as ctx:
            ctx.add_message("user", "What is my PIN?")
            ctx.add_message("assistant", tool_calls=[ToolCall("1", "search_history"), ToolCall("2", "clock")])
            ctx.add_message("tool", "user: My PIN is 4711.", tool_call_id="1")
            ctx.add_message("tool", "noon", tool_call_id="2")
    assert texts(connect().load("a")) == ["What is my PIN?", "", ERASED_COPY, "noon"]


def test_removing_a_picture_that_was_sent_again_takes_it_out_of_the_versions(store, connect):
    def send(name, **options):
        with store.turn("a", **options) as ctx:
            return ctx.add_message("user", [{"type": "image_url", "image_url": {"url": f"https://x.test/{name}"}}])

    other = send("boat.png")
    send("passport.png", again=True)
    sent_again = send("passport.png", again=True)
    with store.turn("a", advance=False) as ctx:
        ctx.remove_message(sent_again.id)
    assert [version.all_messages() for version in connect().versions("a")] == [[], [other]]


def test_a_version_has_the_pins_that_its_displaced_messages_had(store, connect):
    say(store, "a", "first")
    with store.turn("a") as ctx:
        ctx.pin(ctx.add_message("user", "pinned later").id)
        ctx.unpin(ctx.add_message("user", "unpinned later", pinned=True).id)
    store.rewind("a", 1)
    (version,) = connect().versions("a")
    assert [message.content for message in version.all_messages() if message.pinned] == ["pinned later"]
