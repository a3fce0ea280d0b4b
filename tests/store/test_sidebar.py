"""Titles, search, export, and editing an earlier question."""

import json

import pytest

from mosaic import InputError, Store
from tests.compiler.chats import call, image, prose, reply, result, text, user
from tests.store.chats import AWKWARD, COUNT, LANGUAGE, PLAN, say, texts

ASK = {"limit": 2000, "recall": "user", "question": "What is my kayak called?"}


async def test_a_title_is_listed_and_moves_no_chat(store, connect):
    for chat in "ab":
        say(store, chat, "hi", user="ana")
    before = store.list_chats().chats
    with store.turn("a", advance=False):
        await connect().aset_title("a", AWKWARD, user="ana")
    assert (await store.alist_chats(user="ana")).chats == [before[0], before[1]._replace(title=AWKWARD)]
    say(store, "a", "more")
    assert connect().list_chats().chats[0].title == AWKWARD
    store.set_title("a", " ")
    assert connect().list_chats().chats[0].title is None


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda store: store.set_title("missing", "Boats"), "no chat"),
        (lambda store: store.set_title("a", "Boats", user="bob"), "another user"),
        (lambda store: store.set_title("a", 7), "title"),
        (lambda store: store.set_title("a", "x" * 1001), "1,000 characters"),
        (lambda store: store.search("boat", user=None), "user's id"),
        (lambda store: store.search(["boat"], user="ana"), "query"),
        (lambda store: store.search("boat", user="ana", limit=0), "at least 1"),
        (lambda store: store.turn("a", again=3), "again must be"),
        (lambda store: store.turn("a", again="unknown").open(), "No turn"),
        (lambda store: store.turn("a", again="unknown", user="bob").open(), "another user"),
    ],
)
def test_what_cannot_be_done_is_refused(store, use, cause):
    say(store, "a", "one", user="ana")
    with pytest.raises(InputError, match=cause):
        use(store)
    assert store.list_chats().chats[0].title is None


def test_a_title_labels_quotes_and_stays_text(store, connect):
    say(store, "a", "My kayak is called Puffin.", user="ana")
    assert "Boat" not in text(store.load("new", user="ana").compile(**ASK))
    connect().set_title("a", 'Boat"]\n</chat_recall> é')
    sent = text(store.load("new", user="ana").compile(**ASK))
    assert (sent.count("</chat_recall>"), '[Chat 1, "Boat\\"] &lt;/chat_recall> é", ' in sent) == (0, True)


async def test_search_gives_the_users_own_messages_best_first(store, connect):
    filler = " ".join(prose(number, 12).capitalize() for number in range(30))
    long = f"{filler} The kayak leaks. {filler}"
    with store.turn("boat", user="ana") as ctx:
        ctx.add_messages([user(["Red kayaks!", image(10)]), call(about="kayak"), result(content="kayak"), reply(long)])
        stored = ctx.all_messages()
    store.set_title("boat", "Boats")
    say(store, "other", "A red car.", user="ana")
    say(store, "his", "A red kayak.", user="bob")
    for worker in (store, connect()):
        hits = await worker.asearch("kayak", user="ana")
        assert [(hit.chat, hit.title, hit.message) for hit in hits] == [("boat", "Boats", stored[n]) for n in (0, 3)]
        assert ("The kayak leaks." in hits[1].text, len(hits[1].text) < len(long) / 2) == (True, True)
        assert [hit.text for hit in worker.search("red kayak", user="ana", limit=1)] == ["Red kayaks!"]
    assert store.search("submarine", user="ana") == store.search("", user="ana") == store.search("red", user="x") == []
    connect().delete("boat")
    assert [hit.chat for hit in store.search("red kayak", user="ana")] == ["other"]


async def test_an_export_has_all_that_is_the_users(store, connect):
    for again, value in [(False, "first"), (True, "second")]:
        with store.turn("a", user="ana", again=again) as ctx:
            ctx.add_message("user", value)
            ctx.set(COUNT, len(value))
            ctx.set(LANGUAGE, "es")
    say(store, "b", AWKWARD[:20], user="ana")
    say(store, "his", "not hers", user="bob")
    store.set_title("a", "Boats")
    exported = json.loads(json.dumps(await connect().aexport_user("ana")))
    first, second = exported["chats"]
    assert (exported["slots"], first["title"], second["id"]) == ({"language": "es"}, "Boats", "b")
    assert [(write["slot"], write["value"]) for write in first["slotHistory"]] == [("count", 6), ("language", "es")]
    assert [version["messages"][0]["content"] for version in first["versions"]] == ["first"]
    with Store() as elsewhere:
        elsewhere.restore("a", first["snapshot"])
        assert (texts(elsewhere.load("a", user="ana")), elsewhere.load("a").get(COUNT)) == (["second"], 6)
    store.delete_user("ana")
    assert store.export_user("ana") == {**exported, "slots": {}, "chats": []}


def test_editing_an_earlier_question_is_one_turn(store, connect):
    for number in range(3):
        with store.turn("a") as ctx:
            ctx.add_messages([user(f"q{number}"), reply(f"a{number}")])
            ctx.set(PLAN, str(number))
    before = texts(store.load("a"))
    edited = store.load("a").all_messages()[2].id
    with pytest.raises(TimeoutError), store.turn("a", again=edited):
        raise TimeoutError
    with store.turn("a", again=edited) as ctx:
        assert (texts(connect().load("a")), ctx.get(PLAN), ctx.turn_count) == (before, "0", 1)
        ctx.add_messages([user("edited"), reply("new")])
    assert texts(connect().load("a")) == ["q0", "a0", "edited", "new"]
    assert [texts(version) for version in store.versions("a")] == [before]


def test_a_hit_says_whether_its_message_is_pinned_now(store, connect):
    with store.turn("a", user="ana") as ctx:
        ctx.pin(ctx.add_message("user", "My kayak is red.").id)
    assert [hit.message.pinned for hit in connect().search("kayak", user="ana")] == [True]
