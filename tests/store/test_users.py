"""Chats that belong to users: their slots, their listing, and recall across them."""

from datetime import datetime

import pytest

from mosaic import ConflictError, ContextManager, InputError, Slot
from tests.compiler.chats import accepted, call, result, small_talk, text
from tests.store.chats import LANGUAGE, say

ASK = {"limit": 2000, "recall": "user", "question": "What is my kayak called?"}


def tell(store, chat, user, said, **keywords):
    with store.turn(chat, user=user) as ctx:
        ctx.add_message("user", said, **keywords)
        ctx.add_messages(small_talk(30)[1:])


def asked(store, user, chat="new", lens=None):
    with store.turn(chat, user=user, advance=False) as ctx:
        return text(accepted(ctx.compile(lens, **ASK)))


def test_a_chats_user_is_fixed_at_its_first_turn(store, connect):
    say(store, "hers", "hi", user="ana")
    say(store, "nobody's", "hi")
    for chat in ("hers", "nobody's"):
        with pytest.raises(InputError, match="belongs to") as refusal:
            say(connect(), chat, "mine now", user="bob")
        assert "ana" not in str(refusal.value)
    say(store, "hers", "again")
    assert (connect().load("hers").user, store.chats(user="ana"), store.chats(user="bob")) == ("ana", ["hers"], [])


def test_two_users_cannot_both_start_one_chat(store, connect):
    late = store.turn("a", user="bob")
    late.open().add_message("user", "mine")
    say(connect(), "a", "hi", user="ana")
    with pytest.raises(InputError, match="another user"):
        late.commit()


def test_a_snapshot_does_not_change_hands(store):
    say(store, "hers", "hi", user="ana")
    say(store, "his", "hi", user="bob")
    with pytest.raises(InputError, match="another user"):
        store.restore("his", store.snapshot("hers"))
    store.restore("imported", ContextManager().snapshot(), user="bob")
    assert store.chats(user="bob") == ["his", "imported"]


def test_a_turn_that_only_names_the_user_gives_them_an_ownerless_chat(store, connect):
    (chat := ContextManager()).add_message("user", "My kayak is called Puffin.")
    store.restore("old", chat.snapshot())
    with store.turn("old", user="ana", advance=False):
        pass
    assert [hit.chat for hit in connect().search("kayak", user="ana")] == ["old"]
    assert connect().delete_user("ana") == ["old"]


def test_a_users_slot_is_shared_by_their_chats_alone(store, connect):
    with store.turn("a", user="ana") as ctx:
        ctx.set(LANGUAGE, "es")
    assert [connect().load("b", user=user).get(LANGUAGE) for user in ("ana", "bob")] == ["es", None]
    assert "language: es" in text(connect().load("b", user="ana").compile(limit=200, question="Hi"))
    store.delete("a")
    assert connect().load("b", user="ana").get(LANGUAGE) == "es"
    store.delete_user("ana")
    assert connect().load("b", user="ana").get(LANGUAGE) is None


def cover_a_chats_slot(store):
    own = Slot(LANGUAGE.name, str)
    with store.turn("a", user="ana") as ctx:
        ctx.add_message("user", "Hoi.")
        ctx.set(own, "nl")
    say(store, "a", "Hallo.")
    with store.turn("b", user="ana") as ctx:
        ctx.set(LANGUAGE, "fr")
    say(store, "a", "Bonjour.")
    return own


def exported_slots(store):
    return next(chat for chat in store.export_user("ana")["chats"] if chat["id"] == "a")["snapshot"]["slots"]


@pytest.mark.parametrize("use", ["get", "peek", "has", "clear"])
def test_a_chats_slot_never_gives_the_value_of_the_users(store, use):
    own = cover_a_chats_slot(store)
    with pytest.raises(InputError, match="scope='user'"):
        getattr(store.load("a"), use)(own)
    assert store.load("a").get(LANGUAGE) == "fr"


def test_a_covered_slot_stays_in_the_export_until_the_chat_is_replaced(store, connect):
    cover_a_chats_slot(store)
    assert exported_slots(store) == exported_slots(connect()) == {LANGUAGE.name: "nl"}
    store.rewind("a", 1)
    assert exported_slots(store) == exported_slots(connect()) == {LANGUAGE.name: "nl"}
    store.restore("a", ContextManager().snapshot())
    assert exported_slots(store) == exported_slots(connect()) == {}


def test_two_chats_that_write_one_users_slot_conflict(store, connect):
    late = store.turn("a", user="ana")
    (ctx := late.open()).add_message("user", "hi")
    ctx.set(LANGUAGE, "fr")
    with connect().turn("b", user="ana") as ctx:
        ctx.set(LANGUAGE, "es")
    with pytest.raises(ConflictError, match="language"):
        late.commit()
    assert (store.chats(), store.load("b").get(LANGUAGE)) == (["b"], "es")


def test_a_turn_whose_tools_have_run_is_stored_all_the_same(store, connect):
    late = store.turn("a", user="ana")
    (ctx := late.open()).add_messages([call(), result()])
    ctx.update(LANGUAGE, lambda known: f"{known or ''} fr")
    with connect().turn("b", user="ana") as ctx:
        ctx.set(LANGUAGE, "es")
    late.commit()
    assert (store.chats(), connect().load("b").get(LANGUAGE)) == (["a", "b"], "es fr")


def test_what_needs_a_user_says_so(store):
    with store.turn("a") as ctx:
        with pytest.raises(InputError, match="user="):
            ctx.set(LANGUAGE, "es")
        with pytest.raises(InputError, match="user="):
            ctx.compile(**ASK)
    with pytest.raises(InputError, match="both"):
        Slot("x", scope="user", lifecycle="turn-scoped")


def test_a_listing_is_newest_first_in_pages(store, connect):
    for number in range(7):
        say(store, f"c{number}", "hi", user="ana" if number else "bob")
    say(store, "c2", "more")
    pages = [connect().list_chats(user="ana", limit=4)]
    pages.append(store.list_chats(user="ana", limit=4, cursor=pages[0].cursor))
    assert [[chat.id for chat in page.chats] for page in pages] == [["c2", "c6", "c5", "c4"], ["c3", "c1"]]
    newest = pages[0].chats[0]
    assert (newest.user, newest.messages, newest.turns, pages[1].cursor) == ("ana", 2, 2, None)
    assert (newest.created_at < newest.updated_at, len(store.list_chats().chats)) == (True, 7)
    with pytest.raises(InputError, match="cursor"):
        store.list_chats(cursor="3")


def test_recall_reaches_the_users_other_chats_and_no_one_elses(store, connect):
    tell(store, "old", "ana", "My kayak is called Puffin.", timestamp=datetime(2025, 3, 4))
    tell(store, "his", "bob", "My kayak is called Orca.")
    for worker in (store, connect(), connect()):
        sent = asked(worker, "ana")
        assert ("[Chat 1, Tue 2025-03-04 00:00]\n#0 user: My kayak is called Puffin." in sent, "Orca" in sent) == (
            True,
            False,
        )
    say(connect(), "newer", "I renamed the kayak: it is Tern now.", user="ana")
    assert "Tern" in asked(store, "ana")
    assert "Puffin" not in text(store.load("new", user="ana").compile(**ASK | {"recall": True}))


@pytest.mark.parametrize("messages", [{"filter": lambda message: not message.tags}, {"max_chars": 12}], ids=list)
def test_it_goes_through_the_lens(store, messages):
    tell(store, "old", "ana", "My kayak is called Puffin.", tags={"private": True})
    assert "Puffin" not in asked(store, "ana", lens={"messages": messages})


def remove(store):
    with store.turn("old") as ctx:
        ctx.remove_message(ctx.all_messages()[0].id)


@pytest.mark.parametrize("forget", [remove, lambda store: store.delete("old"), lambda store: store.rewind("old", 0)])
def test_no_worker_recalls_what_is_gone(store, connect, forget):
    tell(store, "old", "ana", "My kayak is called Puffin.")
    tell(store, "other", "ana", "My kayak is red.")
    assert "Puffin" in asked(store, "ana")
    forget(connect())
    for worker in (store, connect()):
        assert ("Puffin" in (sent := asked(worker, "ana")), "red" in sent) == (False, True)


def test_a_users_slot_that_is_declared_internal_stays_hidden_in_every_chat(store, connect):
    with store.turn("a", user="ana") as ctx:
        ctx.set(Slot("risk", str, scope="user"), "high")
    internal = Slot("risk", str, scope="user", persistence="internal")
    with store.turn("a") as ctx:
        assert ctx.get(internal) == "high"
        with connect().turn("b", user="ana") as overlapping:
            overlapping.set(Slot("risk", str, scope="user"), "severe")
    for chat in ("a", "b", "new"):
        assert "risk" not in asked(connect(), "ana", chat)
    assert connect().load("a").get(internal) == "severe"
