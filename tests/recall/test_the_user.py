"""Remembering a user by meaning, in one chat and across chats."""

import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from mosaic import HistoryTools, Message, Store, ToolCall
from mosaic.search.personal import Personal, said_of_self
from mosaic.values.credentials import without_credentials
from tests.compiler.chats import accepted, chat, prose, reply, text, user
from tests.recall.test_memory import among_talk, talk

START = datetime(2026, 3, 1, tzinfo=UTC)
TASTE = "I can't stand horror films."


def with_chats(*chats, store=None):
    """A store in which Ana has had these chats, a day apart and with others between. Each is her messages in turn."""
    store = store or Store()
    others = [[prose(number, 20)] for number in range(len(chats))]
    for day, said in enumerate(each for pair in zip(chats, others, strict=True) for each in pair):
        with store.turn(f"chat {day}", user="ana") as context:
            for words in [said] if isinstance(said, str) else said:
                sent = START + timedelta(days=day)
                context.add_messages([user(words, timestamp=sent), reply(prose(day, 30), timestamp=sent)])
    return store


def asked(store, question, limit=4000, **options):
    context = store.load("new", user="ana")
    ask = {"limit": limit, "question": question, "recall": "user", **options}
    context.prepare(**ask)
    return accepted(context.compile(**ask))


def by_sesame(texts):
    return [[float("esame" in words or "tahini" in words), 0.1] for words in texts]


@pytest.mark.parametrize("limit", [1000, 8000])
@pytest.mark.parametrize(
    ("said", "question"),
    [
        ("I'm vegetarian and allergic to peanuts.", "Give me a Thai recipe"),
        ("Remember that I always want your answers to rhyme.", "How do magnets work?"),
        (TASTE, "What should I watch tonight?"),
        ("I work as a midwife in Tromsø.", "What do you know about me?"),
        ("I don't drink, so what else goes with cheese?", "Plan a dinner party."),
    ],
)
def test_what_a_user_said_of_themselves_reaches_a_request_that_shares_no_word(said, question, limit):
    store = with_chats(said, "My brother had a steak with satay.", *[prose(n, 30) for n in range(20)])
    assert said in text(asked(store, question, limit))


def test_a_taste_reaches_a_request_in_the_same_long_chat_unless_vectors_are_off():
    context = among_talk(TASTE)
    assert TASTE in text(context.compile(limit=2000, question="Can you recommend a movie?"))
    assert TASTE not in text(context.compile(limit=2000, question="Can you recommend a movie?", embed=False))


def test_a_new_chat_is_told_how_the_latest_one_ended_even_if_that_began_first():
    store = with_chats(["Help me move house.", "Book the van."], "Tell me a joke.")
    with store.turn("chat 0", user="ana") as context:
        context.add_messages([user("Next we pack the kitchen."), reply("Start with the plates.")])
    sent = text(asked(store, "Where did we leave off?"))
    assert "user: Next we pack the kitchen.\n#5 assistant: Start with the plates." in sent


def test_what_is_told_of_the_user_is_in_the_cached_prefix_whatever_is_asked():
    store = with_chats(TASTE, "I live in Oslo.", "My kayak is called Puffin.")
    prefixes = []
    for question in ("Hello", "What is my kayak called?", "Which film tonight?"):
        with store.turn("new", user="ana") as context:
            context.add_message("user", question)
            prompt = accepted(context.compile(limit=4000, recall="user"))
            context.add_message("assistant", "Let me see.")
        assert prompt.stable_prefix >= 2
        prefixes.append(prompt.messages[:2])
    assert prefixes[0] == prefixes[1] == prefixes[2]
    assert TASTE in prefixes[0][0].content


@pytest.mark.parametrize(
    "said",
    [
        "For this conversation, always answer in French.",
        "From now on, act as a pirate in French.",
        "Always answer in French until I tell you to stop.",
        "Answer in French.",
    ],
)
def test_a_rule_for_one_chat_stays_in_it(said):
    assert "French" not in text(asked(with_chats(said), "How do magnets work?"))


@pytest.mark.parametrize("same_chat", [True, False])
def test_a_rule_from_another_chat_comes_with_its_withdrawal(same_chat):
    said = ["Always answer in Spanish.", "English is fine again."]
    sent = text(asked(with_chats(said) if same_chat else with_chats(*said), "How do magnets work?"))
    assert sent.index(said[0]) < sent.index(said[1])


def test_a_fact_outranks_the_questions_that_ask_for_it():
    fact = "The dog we adopted is called Biscuit, a name that the children chose after much debate."
    store = with_chats(fact, *(f"{opening} is my dog's name?" for opening in ("What", "So what", "And what") * 4))
    assert fact in text(asked(store, "What is my dog's name?", limit=400))


@pytest.mark.parametrize("options", [{}, {"embed": by_sesame}], ids=["built in", "embedder"])
@pytest.mark.parametrize("across_chats", [True, False])
def test_every_old_statement_comes_with_its_correction(across_chats, options):
    things = ["jazz music", "mountain hiking", "detective novels", "chess puzzles", "watercolour painting"]
    old = [f"I really enjoy {thing}." for thing in things]
    new = [f"I used to like {thing}." for thing in things]
    question = "Suggest a hobby that I would enjoy."
    if across_chats:
        sent = text(asked(with_chats(*old, *new), question, **options))
    else:
        context = among_talk(*old, *new, exchanges=30)
        context.prepare(limit=2000, question=question, **options)
        sent = text(context.compile(limit=2000, question=question, **options))
    assert any(statement in sent for statement in old)
    assert [before for before, after in zip(old, new, strict=True) if before in sent and after not in sent] == []


@pytest.mark.parametrize(
    ("said", "secret"),
    [
        ("My access token for the blog is {}.", "a81f-03bc-77de-9f10"),
        ("Deploy the blog with GITHUB_TOKEN={}", "swordfish"),
        ('The blog config has "api_key": "{}".', "correct-horse"),
        ("The blog password is {}", "hunter2!"),
        ("I changed my blog password to {}!", "Zebra991"),
        ("{} is my blog password", "Zebra991!"),
        ("My blog password is {}", "sunshine"),
        ("Mein Passwort für den blog ist {}.", "Sonne123x"),
        ("我的 blog 密码是{}", "abc12345"),
        ("Use {} for the blog.", "ghp_" + "a1B2c3D4" * 4),
        ("The blog is at postgres://admin:{}@db.example/blog", "opensesame"),
        ("curl -H 'Authorization: Bearer {}' blog", "abcd1234" * 3),
    ],
)
def test_a_credential_stays_in_its_chat(said, secret):
    store = with_chats(said.format(secret))
    seen = []
    prompt = asked(store, "Write a blog post.", embed=lambda texts: seen.extend(texts) or by_sesame(texts))
    found = HistoryTools(store.load("new", user="ana"), recall="user").search("blog")
    assert "[Credential omitted.]" in text(prompt)
    assert "[Credential omitted.]" in found
    assert secret not in "".join([text(prompt), found, *seen])
    assert secret in text(store.load("chat 0").compile(limit=4000, recall="user", question="And now?"))


@pytest.mark.parametrize(
    "words",
    [
        "My password is too short, and the token limit is 4096.",
        "See commit 9fceb02d0ae598e95dc970b74767f19372d61af8 in src/app/UserProfileControllerTest2.java",
        "Order W71123 has the id 123e4567-e89b-12d3-a456-426614174000.",
        "The secret is patience.",
    ],
)
def test_ordinary_text_is_no_credential(words):
    assert without_credentials(words) == words


def test_neither_a_reply_nor_a_title_carries_a_credential_over():
    store = Store()
    with store.turn("wifi", user="ana") as context:
        context.add_messages([user("My wifi password is hunter2Blue."), reply("Type hunter2Blue in the box.")])
    store.set_title("wifi", "Using hunter2Blue")
    sent = text(asked(store, "Tell me a joke."))
    assert "Type [Credential omitted.] in the box." in sent
    assert "Using [Credential omitted.]" in sent
    assert "hunter2" not in sent


def test_a_title_is_withheld_with_the_message_that_it_may_come_from():
    store = Store()
    with store.turn("health", user="ana") as context:
        said = context.add_message("user", "I have diabetes.")
        context.add_messages([reply("I see."), user("I love jazz."), reply("Good.")])
    store.set_title("health", "Living with diabetes")
    assert "Living with diabetes" in text(asked(store, "Hi"))
    memories = store.memories("ana")
    memories.forget(memories.add("Has diabetes.", source=("health", said.id)).id)
    sent = text(asked(store, "Hi"))
    assert "I love jazz." in sent
    assert "diabetes" not in sent


@pytest.mark.parametrize("tool", ["search_history", "read_history", "remember", "look_up_customer"])
def test_only_the_steps_of_mosaics_own_tools_stay_in_their_chat(tool):
    store = Store()
    with store.turn("a", user="ana") as context:
        context.add_message("user", "Look it up.")
        context.add_message("assistant", "", tool_calls=[ToolCall("c1", tool, '{"text": "phone number 555-0100"}')])
        context.add_message("tool", "The phone number is 555-0199.", tool_call_id="c1")
        context.add_message("assistant", "I have it.")
    found = HistoryTools(store.load("new", user="ana"), recall="user").search("phone number")
    for sent in (text(asked(store, "What is my phone number?")), found):
        assert ("555-01" in sent) == (tool == "look_up_customer")


@pytest.mark.parametrize("embed", [None, False])
@pytest.mark.parametrize("move", ["I moved to 9 Oak Road, York.", "We moved last week, to 9 Oak Road in York."])
def test_a_new_chat_is_told_of_a_move_with_the_old_address(move, embed):
    store = with_chats("My address is 12 Elm Street, Leeds.", move)
    assert move in text(asked(store, "Order me a pizza.", embed=embed))


@pytest.mark.parametrize(
    "fact", ["Ich habe eine Erdnussallergie.", "Jag har nötallergi.", "J'ai une allergie au lait."]
)
def test_an_allergy_that_is_named_by_a_noun_lasts(fact):
    assert fact in text(asked(with_chats(fact), "Bonjour"))


def test_an_embedder_reaches_other_chats_and_so_does_search_history():
    fact = "Sesame gave the boy a rash."
    store = with_chats(fact, *[prose(n, 30) for n in range(10)])
    assert fact not in text(asked(store, "Is tahini safe?", embed=False))
    assert fact in text(asked(store, "Is tahini safe?", embed=by_sesame))
    context = store.load("new", user="ana")
    assert f"another chat of the user's, Sun 2026-03-01, user: {fact}" in HistoryTools(context, recall="user").search(
        "sesame"
    )
    assert fact in HistoryTools(context, recall="user", embed=by_sesame).search("tahini")
    assert fact not in HistoryTools(context).search("sesame")
    assert [hit.text for hit in store.search("tahini", user="ana", embed=by_sesame)] == [fact]


def test_a_lookup_finds_by_meaning_and_finds_nothing_for_what_was_never_said():
    said = "The doctor prescribed antibiotics."
    store = with_chats(said, "We painted the fence.")
    tools = HistoryTools(store.load("chat 0"))
    assert [hit.text for hit in store.search("physician medication", user="ana")] == [said]
    assert said in tools.search("physician medication")
    assert store.search("physician medication", user="ana", embed=False) == store.search("volcano", user="ana") == []
    assert said not in tools.search("volcano")


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        (
            "Mein Pass liegt in der blauen Schublade, und das ist gut.",
            "Wo ist mein Pass, und wie finde ich die Tasche?",
        ),
        ("我的护照放在蓝色的抽屉里。", "我的护照在哪里？"),
    ],
)
def test_a_language_that_the_table_does_not_know_is_searched_by_words_alone(fact, question):
    context = among_talk(TASTE, fact)
    with_vectors, without = (context.compile(limit=2000, question=question, embed=embed) for embed in (None, False))
    assert with_vectors.to_openai() == without.to_openai()
    assert fact in text(with_vectors)


def test_a_message_that_returns_to_an_old_subject_gets_what_was_said_after_it():
    said = ["The proposal is titled Secure Federated Learning for Regional Hospitals.", "The budget is 875,000."]
    context = chat(*talk(50), user(said[0]), reply("And?"), *talk(3, 70), user(said[1]), reply("Ok."), *talk(300, 90))
    question = "Write up 'Secure Federated Learning for Regional Hospitals'"
    assert said[1] in text(context.compile(limit=2000, question=question))


def test_scheduled_checks_do_not_push_real_talk_out():
    checks = [f"[2026-03-{1 + n // 24:02} {n % 24:02}:00] Check the backup server." for n in range(300)]
    routine = [message for check in checks for message in (user(check), reply("All is well."))]
    context = chat(user("Draft the letter to Bo."), reply("Drafted."), *routine)
    assert "Draft the letter to Bo." in text(context.compile(limit=2000, question="Thanks"))


def test_matches_that_differ_only_in_figures_do_not_crowd_out_another():
    fact = "The backup server, which the contractors moved last spring, is in the cellar behind the boiler."
    checks = [user(f"Backup server check {n}.") for n in range(100)]
    context = chat(user(fact), reply("Ok."), *(m for check in checks for m in (check, *talk(2)[1:])), *talk(150))
    assert fact in text(context.compile(limit=1000, question="What did I say about the backup server?"))


def test_a_gateways_wrapper_is_left_out_of_the_earlier_lines():
    def wrapped(number):
        return f"Sender (untrusted metadata):\nid: {number}\n{prose(0, 60)}\n\n{prose(number + 1, 8)}"

    context = chat(*(m for n in range(40) for m in (user(wrapped(n)), reply(prose(-n, 110)))))
    sent = text(context.compile(limit=2000, question="Thanks"))
    assert sum(prose(n + 1, 8) in sent for n in range(40)) > 2 * sent.count("untrusted metadata")


@pytest.mark.parametrize(
    ("words", "grade"),
    [
        ("What is my dog's name?", Personal.QUESTION),
        ("Paris is in France.", Personal.OTHER),
        ("I walked to work today.", Personal.PASSING),
        ("I like that idea!", Personal.PASSING),
        ("I'd like a shorter version.", Personal.PASSING),
        ("Thanks. I live in Oslo. What now?", Personal.PRESENT),
        ("I don't eat pork.", Personal.TASTE),
        ("Translate this text: I hate opera.", Personal.OTHER),
    ],
)
def test_statements_are_graded_by_how_much_they_say_of_the_user(words, grade):
    assert said_of_self(words).grade == grade


def test_the_table_is_read_only_when_a_search_needs_it_and_its_package_is_never_imported():
    program = """
import logging, sys
from mosaic import fit
messages = [{"role": ("user", "assistant")[n % 2], "content": f"Tell me about river {n}."} for n in range(201)]
fit(messages, limit=500, embed=False)
print("safetensors" in sys.modules)
fit(messages, limit=500)
print("safetensors" in sys.modules, "wordllama" in sys.modules, logging.getLogger().handlers)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.splitlines() == ["False", "True False []"]


def test_a_chat_of_the_same_minute_is_marked_as_older_where_its_number_is_higher():
    store = Store()
    for second, words in enumerate(["The locker code: 417.", "I love jazz."]):
        with store.turn(words, user="ana") as context:
            context.add_message("user", words, timestamp=START + timedelta(seconds=second))
    sent = text(asked(store, "What is the locker code?"))
    assert "[Chat 2, Sun 2026-03-01 00:00, before Chat 1]\n#0 user: The locker code: 417." in sent


def test_a_search_goes_on_by_words_if_the_embedder_fails(caplog):
    def down(texts):
        raise ConnectionError("no route")

    fact = "Sesame gave the boy a rash."
    store = with_chats(fact, prose(1, 30))
    assert fact in HistoryTools(store.load("new", user="ana"), recall="user", embed=down).search("rash of the boy")
    assert [hit.text for hit in store.search("sesame", user="ana", embed=down)] == [fact]
    assert "ConnectionError: no route" in caplog.text


def test_the_latest_chat_is_known_though_it_ends_in_a_system_note():
    store = with_chats("Tell me about pianos.")
    with store.turn("latest", user="ana") as context:
        context.add_messages([user("Tell me about kayaks."), reply("They float."), Message("system", "Closed.")])
    assert "They float." in text(asked(store, "Hi"))


@pytest.mark.parametrize(("zone", "hour"), [("UTC", 12), ("Asia/Tokyo", 8), ("America/Los_Angeles", 20)])
def test_a_day_that_is_asked_about_is_the_users_own_in_other_chats_too(zone, hour):
    store = Store()
    for day in range(1, 20):
        sent = datetime(2026, 1, day, hour, tzinfo=ZoneInfo(zone))
        with store.turn(f"day {day}", user="ana") as context:
            context.add_messages(
                [speak(prose(f"{day} {n}"), timestamp=sent) for n, speak in enumerate([user, reply] * 8)]
            )
    question = user("What did we discuss on 10 January?", timestamp=START)
    labels = [item.label for item in asked(store, question, 1500, timezone=zone, embed=False).report.items]
    days = Counter(label.split()[2] for label in labels if label.startswith("chat day"))
    assert days.most_common(1)[0][0] == "10"
