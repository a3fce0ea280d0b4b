"""What a long chat keeps, however much else is said."""

from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from mosaic import Message
from tests.compiler.chats import accepted, call, chat, fates, prose, reply, result, small_talk, text, user, words

LIMITS = [700, 2000, 4000, 16_000]


def talk(exchanges, seed=0, **keywords):
    """Short questions and long replies, as most chats have."""
    pairs = ((prose(seed + 2 * n, 12), prose(seed + 2 * n + 1, 110)) for n in range(exchanges))
    return [message for asked, told in pairs for message in (user(asked, **keywords), reply(told, **keywords))]


def among_talk(*statements, exchanges=250):
    messages = []
    for number, statement in enumerate(statements):
        said = statement if isinstance(statement, Message) else user(statement)
        messages += [said, reply("Noted, thank you."), *talk(exchanges, 1000 * number)]
    return chat(*messages)


@pytest.mark.parametrize("limit", LIMITS)
def test_the_task_outlasts_a_run_of_continue(limit):
    parts = [message for n in range(150) for message in (user("continue"), reply(prose(n, 110)))]
    context = chat(*talk(20), user("Translate the ferry timetable into Czech, part by part."), reply(prose(0)), *parts)
    assert "ferry timetable" in text(accepted(context.compile(limit=limit, question="continue")))


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize(
    ("old", "new", "question"),
    [
        ("My dentist is Dr Lindqvist", "I have left Dr Lindqvist and see Dr Okafor these days", "Who is my dentist?"),
        ("Deliver to 12 Oak Street", "We moved. It's 98 Elm Road", "What is my delivery address?"),
        ("I live at 12 Oak Street", "We moved. It's 98 Elm Road", "What is my address?"),
        ("The wifi password is tulip42.", "I changed it to orchid77.", "What's the wifi password?"),
        ("The review is on Tuesday", "Actually, make that Friday instead", "When is the review?"),
    ],
)
def test_an_old_statement_comes_with_its_correction(old, new, question, limit):
    sent = text(accepted(among_talk(old, new).compile(limit=limit, question=question)))
    assert sent.index(old) < sent.index(new)


@pytest.mark.parametrize(
    "answer", ["Yes, please proceed.", "Yes, I want to proceed.", "ok thanks", "Sí, adelante", "Are you sure?"]
)
def test_a_reply_that_asks_nothing_recalls_nothing(answer):
    asked = reply(f"Please confirm that I may proceed. {words(60)}")
    context = chat(*[message for n in range(80) for message in (user(f"Change booking {n}, yes please"), asked)])
    assert accepted(context.compile(limit=4000, question=answer)).messages[-1].content == answer


@pytest.mark.parametrize(
    "question", [f"Can you shorten {prose(1, 8)}?", "What was the second option?", "Give me a second option."]
)
def test_a_request_about_the_latest_reply_leaves_the_window_where_it_is(question):
    context = chat(*(said for n in range(40) for said in (user(f"The second option is {n}."), *talk(2, 9 * n)[1:])))
    plain, asked = (context.compile(limit=2000, question=q) for q in ("Thanks", question))
    assert plain.messages[:-1] == asked.messages[:-1]


@pytest.mark.parametrize("name", ["Marit", "Will"])
def test_a_speaker_is_found_by_name(name):
    context = among_talk(user("I will send the plans by noon.", name=name))
    assert f"user ({name}): I will send" in text(context.compile(limit=700, question=f"What did {name} promise?"))


@pytest.mark.parametrize(
    "when",
    [
        *("on 4 March", "on March 4th, 2025", "on 2025-03-04", "on 04/03/2025", "on 3/4", "on 4-Mar-2025"),
        *("last week", "la semana pasada", "上周", "9 days ago"),
    ],
)
def test_a_day_is_found_however_it_is_spelled(when):
    day, today = datetime(2025, 3, 4), datetime(2025, 3, 13)
    context = chat(
        *talk(100, timestamp=day - timedelta(days=30)),
        user("Bought a kayak.", timestamp=day),
        reply("Enjoy.", timestamp=day),
        *talk(100, 500, timestamp=today),
    )
    assert "kayak" in text(context.compile(limit=700, question=user(f"What happened {when}?", timestamp=today)))


def test_the_start_of_the_chat_is_found():
    assert "kayak" in text(among_talk("Bought a kayak.").compile(limit=700, question="What was my first message?"))


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("Ayer compramos las bicicletas en el mercado.", "¿Dónde compré la bicicleta?"),
        ("Ich habe die Häuser mit der Maklerin besichtigt.", "Was ist mit dem Haus?"),
        ("Nous avons acheté des chevaux pour la ferme.", "Où est le cheval que je cherche ?"),
        ("Я купила красную машину.", "Что с машиной?"),
    ],
)
def test_inflected_words_match(fact, question):
    assert fact in text(among_talk(fact).compile(limit=700, question=question))


def test_the_users_words_outlast_the_replies():
    messages = talk(100)
    prompt = accepted(chat(*messages).compile(limit=8000, question="Thanks"))
    asked, told = (sum(message.content in text(prompt) for message in messages[side::2]) for side in (0, 1))
    assert asked > 3 * told > 0
    assert "this chat's older messages" in prompt.messages[0].content


def test_earlier_lines_change_only_when_the_window_moves():
    context, requests = chat(*talk(100)), []
    for asked, told in zip(*[iter(talk(40, 900))] * 2, strict=True):
        context.add_messages([asked])
        requests.append(context.compile(limit=8000).messages[:-1])
        context.add_messages([told])
    assert sum(after[: len(before)] != before for before, after in pairwise(requests)) <= 12


def test_earlier_lines_are_only_what_the_lens_selects():
    context = chat(user("Always use pin 7731.", tags={"private": True}), reply("Ok"), *small_talk(200))
    assert "7731" in text(context.compile(limit=1000, question="Thanks"))
    public = {"messages": {"filter": lambda message: not message.tags}}
    assert "7731" not in text(context.compile(public, limit=1000, question="Thanks"))


def test_the_inline_reasoning_of_finished_turns_is_not_sent():
    context = chat(user("Sum?"), reply("<think>\nCarry the one.\n</think>\n\nIt is 12."))
    prompt = context.compile(limit=500, question="Why?")
    assert (prompt.messages[1].content, fates(prompt, "history")) == ("It is 12.", ["kept", "shortened"])
    assert "Carry the one" in context.all_messages()[1].content


@pytest.mark.parametrize(
    ("fact", "question"),
    [
        ("The road trip took nine days.", "How long was my roadtrip?"),
        ("Pistachio icecream, every time.", "Which ice cream did I like?"),
        ("We flew to Tennessee.", "When was I in Tennesee?"),
        ("The mortgage is at four percent.", "What did I say of the mortagge?"),
        ("Моя библиотека закрыта.", "Что я говорил, бибилотека?"),
    ],
)
def test_another_spelling_matches(fact, question):
    assert fact in text(among_talk(fact).compile(limit=700, question=question))


@pytest.mark.parametrize(
    "said",
    [lambda name, line: user(line, name=name), lambda name, line: user(f"{name}: {line}")],
    ids=["name", "label"],
)
def test_what_a_speaker_said_comes_before_what_was_said_about_them(said):
    others = [said("Olek", f"Marit, the ferry {words(30)} {number}") for number in range(12)]
    context = among_talk(said("Marit", f"the ferry {words(34)} sails at noon"), *others, exchanges=20)
    assert "sails at noon" in text(context.compile(limit=600, question="What did Marit say of the ferry?"))


def test_a_pronoun_after_a_name_does_not_make_a_follow_up():
    facts = [user(f"Marit paints {prose(number, 14)}") for number in range(30)]
    context = among_talk(*facts, exchanges=4)
    named, unnamed = (
        text(context.compile(limit=2000, question=question)).count("Marit paints")
        for question in ("What does Marit like when she paints?", "What does she like when she paints?")
    )
    assert named > 1.5 * unnamed


def test_only_a_question_whose_matches_overflow_pushes_a_large_window_aside():
    trips = [said for n in range(150) for said in (user(f"I sailed to isle {n}. {prose(n, 24)}"), *talk(2, 9 * n))]
    context = chat(user("My locker is number 417."), *trips, *talk(400, 5000))
    plain, narrow, broad = (
        context.compile(limit=12_000, question=question)
        for question in ("Thanks", "What was my locker number?", "Which isles did I sail to?")
    )
    assert "417" in text(narrow)
    assert narrow.messages[:-1] == plain.messages[:-1]
    assert text(accepted(broad)).count("I sailed to") > 100


@pytest.mark.parametrize("limit", [8000, 32_000])
def test_a_long_task_stays_whole_through_a_run_of_continue(limit):
    task = f"Write a novel to this outline. {prose(0, 300)}"
    parts = [message for n in range(200) for message in (user("continue"), reply(prose(n + 1, 110)))]
    assert task in text(accepted(chat(user(task), reply("Once."), *parts).compile(limit=limit, question="continue")))


def test_a_system_note_that_sets_such_a_task_is_quoted_without_its_tags():
    task = prose(0, 500)
    parts = [message for n in range(80) for message in (user("continue"), reply(prose(n + 1, 110)))]
    context = chat(*talk(1), Message("system", task), reply("Once."), *parts)
    sent = text(context.compile(limit=8000, question="continue"))
    assert task in sent
    assert "chat_note" not in sent


@pytest.mark.parametrize("request_", ["Show me the date parser.", "Add Dutch months to the date parser."])
def test_a_request_to_rework_something_brings_it_back_whole(request_):
    written = "\n".join(f"def step_{n}(value): return value[{n}:]" for n in range(90))
    context = chat(user("Write a date parser."), reply(written), *talk(200))
    assert written in text(accepted(context.compile(limit=4000, question=request_)))


def test_a_pasted_document_that_fits_outlasts_old_lines():
    contract = f"Here is our contract. {prose(7, 3300)}"
    context = chat(*talk(400), user(contract), reply("Read."), *talk(2, 7000))
    assert contract in text(accepted(context.compile(limit=16_000, question="Summarise it.")))


def test_a_yes_that_names_something_recalls_it():
    assert "rash" in text(among_talk("Sesame gives my son a rash.").compile(limit=2000, question="Ok, add sesame"))


@pytest.mark.parametrize("limit", [1500, 2000, 3000])
def test_the_question_of_an_exchange_that_is_shown_in_part_is_not_quoted_too(limit):
    context = chat(*talk(40), user("How do I prime the pump?"), reply(prose(0, 1500)), *talk(1, 900))
    assert text(context.compile(limit=limit, question="Thanks")).count("prime the pump") == 1


@pytest.mark.parametrize("limit", LIMITS[1:])
def test_what_a_tool_said_of_an_order_comes_with_the_latest_word_on_it(limit):
    def exchange(number, asked, told):
        return [user(asked), call(f"c{number}"), result(f"c{number}", told), reply("There you are.")]

    first = exchange(0, "When will my canoe arrive?", '{"order": "W71123", "item": "canoe", "due": "11 August"}')
    moved = exchange(1, "Please push it back.", '{"order": "W71123", "due": "21 September"}')
    others = [
        m for n in range(2, 200) for m in exchange(n, prose(n, 12), f'{{"order": "X{n}900", "note": "{prose(n)}"}}')
    ]
    sent = text(
        chat(*first, *others[:40], *moved, *others[40:], *talk(60)).compile(
            limit=limit, question="When is my canoe due?"
        )
    )
    assert ("11 August" in sent, "21 September" in sent) == (True, True)


@pytest.mark.parametrize(
    ("old", "new", "question"),
    [
        ("Ich wohne mit meiner Frau in Leipzig.", "Wir sind mit den Kindern nach Bremen umgezogen.", "Wo wohne ich?"),
        ("Vivo en Leipzig con mi esposa.", "Nos hemos mudado a Bremen con los niños.", "¿Dónde vivo con mi esposa?"),
    ],
)
def test_a_word_for_a_change_counts_in_its_own_language(old, new, question):
    sent = text(among_talk(old, new).compile(limit=2000, question=question))
    assert sent.index(old) < sent.index(new)


def test_an_identifier_is_known_in_a_script_with_no_spaces():
    old, new = reply("独木舟的订单W71123将于八月送达。"), reply("已把W71123推迟到九月。")
    context = chat(user("你好"), old, *talk(40), user("请处理一下"), new, *talk(250, 1000))
    sent = text(context.compile(limit=2000, question="我的独木舟什么时候来？"))
    assert (old.content in sent, new.content in sent) == (True, True)
