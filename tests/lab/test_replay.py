from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from benchmarks import checker
from benchmarks.cache import repeated_tokens
from mosaic import BudgetError, ContextManager, InputError, Message, Slot, Store, define_lens
from mosaic.lab.prices import Prices
from mosaic.lab.timeline import replay
from tests.lab.chats import chat_of, live, run, talk

TOOL = {"type": "function", "function": {"name": "read", "parameters": {"type": "object", "properties": {}}}}


def dated(messages, minutes=lambda n: n):
    return [m.replace(timestamp=datetime(2026, 5, 1) + timedelta(minutes=minutes(n))) for n, m in enumerate(messages)]


def retrieve(ctx):
    ctx.set(Slot("step", int), ctx.depth())
    ctx.add_knowledge("notes", [f"Note {ctx.depth()}: " + "the pier is closed " * 30])


def summarize(request):
    return f"A summary of {len(request)} characters."


@pytest.mark.parametrize(
    ("messages", "options"),
    [
        (talk(), {"limit": 2500}),
        (talk(), {"limit": 900, "system": "Be brief.", "model": "claude-sonnet-4-5", "reserve": 100}),
        (talk(), {"limit": 2500, "on_question": retrieve}),
        (talk(), {"limit": 2000, "summarizer": summarize}),
        (talk(), {"limit": 2000, "lens": define_lens("recent", messages={"turns": {"last": 4}})}),
        (run(), {"limit": 2000, "tools": [TOOL]}),
    ],
    ids=["chat", "estimated", "knowledge", "summary", "lens", "agent"],
)
def test_each_call_is_what_the_application_would_have_sent(messages, options):
    ctx, prompts = chat_of(dated(messages)), list(live(dated(messages), **options))
    before = ctx.snapshot()
    played = replay(ctx, **options)
    assert [row["tokens"] for row in played.rows] == [prompt.tokens for prompt in prompts]
    for call in (len(prompts) - 1, 0, len(prompts) // 2, -2):
        assert played.prompt(call).to_openai() == prompts[call].to_openai()
        assert prompts[call].report.sections.items() <= played.rows[call].items()
    assert ctx.snapshot() == before


@pytest.mark.parametrize("messages", [talk(150), run(60)], ids=["chat", "agent"])
def test_cached_tokens_agree_with_the_independent_checker(messages):
    requests = [prompt.to_openai() for prompt in live(dated(messages), retrieve, limit=4000)]
    repeated = [0, *(repeated_tokens(*pair) for pair in pairwise(requests))]
    played = replay(chat_of(dated(messages)), limit=4000, on_question=retrieve)
    assert played.total("moved") > 1
    assert played.total("cached") == pytest.approx(sum(n for n in repeated if n >= 1024), rel=0.02)
    assert played.total("tokens") == pytest.approx(sum(map(checker.request_tokens, requests)), rel=0.02)


def counted_by_characters(prices, messages=None):
    """Each message is 1,000 tokens with its framing."""
    messages = messages or [Message(("user", "assistant")[n % 2], str(n) * 996) for n in range(6)]
    rows = replay(chat_of(messages), limit=9000, counter=len, prices=prices).rows
    return {key: [row[key] for row in rows] for key in rows[0]}


def test_the_bill_at_given_prices():
    rows = counted_by_characters({"input": 2, "cached": 0.5, "output": 10})
    assert (rows["tokens"], rows["cached"], rows["output"]) == ([1003, 3003, 5003], [0, 0, 3000], [1000] * 3)
    assert rows["billed"] == [1003, 3003, 2003 + 750]
    assert rows["cost"][2] == pytest.approx((2003 * 2 + 3000 * 0.5 + 1000 * 10) / 1e6)
    unpriced = counted_by_characters(None)
    assert (unpriced["billed"][2], unpriced["cost"]) == (2003 + 300, [None] * 3)
    assert counted_by_characters(Prices(1, shortest_cached=0))["cached"] == [0, 1000, 3000]


def test_a_cache_with_markers_reads_up_to_the_last_boundary_and_charges_for_writing():
    rows = counted_by_characters(Prices(4, cache_write=5))
    assert rows["cached"] == [0, 0, 2000]
    assert rows["billed"] == pytest.approx([1003, 1003 + 2000 * 1.25, 200 + 2000 * 1.25 + 1003])


def test_a_pause_empties_a_cache_that_expires():
    messages = dated(
        [Message(("user", "assistant")[n % 2], str(n) * 996) for n in range(8)], lambda n: n + 60 * (n > 3)
    )
    assert counted_by_characters(Prices(1, cache_minutes=5), messages)["cached"] == [0, 0, 0, 5000]
    assert counted_by_characters(Prices(1), messages)["cached"] == [0, 0, 3000, 5000]


def test_left_says_from_which_call_on_a_message_was_not_sent_whole():
    messages = talk()
    played = replay(chat_of(messages), limit=1500, recall=False)
    sent = [{message.content for message in prompt.messages} for prompt in live(messages, limit=1500, recall=False)]
    last = [max((n for n, texts in enumerate(sent) if m.content in texts), default=None) for m in messages[:-1]]
    assert played.left == {position: call + 1 for position, call in enumerate(last) if call < len(sent) - 1}
    assert {row["call"] for row in played.rows if row["moved"]} == set(played.left.values()) != set()


def test_rows_go_straight_into_a_data_frame():
    frame = pd.DataFrame(replay(chat_of(talk()), None, np.int64(1500), prices={"input": 1}).rows)
    assert list(frame["message"]) == list(range(1, 160, 2))
    assert not frame.drop(columns="error").isna().any().any()
    assert (frame.loc[:, "error":].drop(columns="error").sum(axis=1) == frame["tokens"]).all()


def test_a_call_that_cannot_fit_is_a_row_with_its_error():
    messages = talk(5)
    messages[4] = Message("user", "tide " * 900)
    played = replay(chat_of(messages), limit=500)
    assert [bool(row["error"]) for row in played.rows] == [False, False, True, False, False]
    assert "1 call did not fit, first call 2. The required parts need" in str(played)
    with pytest.raises(BudgetError):
        replay(chat_of(messages), limit=5)


def test_pins_slots_knowledge_and_the_users_other_chats_are_replayed():
    store = Store()
    with store.turn("monday", user="ana") as ctx:
        ctx.add_messages([Message("user", "My kayak is called Puffin."), Message("assistant", "A fine name.")])
    with store.turn("friday", user="ana") as ctx:
        ctx.add_messages(talk())
        ctx.pin(ctx.all_messages()[2].id)
    with store.turn("friday") as ctx:
        ctx.add_message("user", "What did I name my kayak?")
        ctx.set(Slot("port", str), "Mull")
        ctx.set(Slot("mood", str, lifecycle="turn-scoped"), "cheerful")
        ctx.set(Slot("card", str, persistence="internal"), "4929-1111")
        ctx.add_knowledge("faq", ["Kayaks go free."])
        ctx.add_message("assistant", "Puffin.")
    played = replay(store.load("friday"), limit=1500, recall="user")
    before, last = (str(played.prompt(call).to_openai()) for call in (-2, -1))
    assert [text in before for text in ("peanuts", "Mull", "cheerful", "Kayaks go")] == [True, True, False, False]
    assert all(text in last for text in ("peanuts", "Mull", "cheerful", "Kayaks go", "called Puffin"))
    assert "4929-1111" not in last + played._repr_html_().partition("base64")[0] + str(played.rows)


def test_knowledge_expires_in_a_chat_that_never_counted_its_turns():
    ctx = ContextManager(max_messages=12)
    for message in talk(10):
        ctx.add_messages([message])
    played = replay(ctx, on_question=retrieve)
    assert len(played.rows) == 6
    assert len(played.prompt(-1).knowledge) == 1


def test_bad_arguments_name_their_cause():
    ctx = chat_of(talk(3))
    for cause, call in {
        "must be a ContextManager": lambda: replay("chat.json"),
        "no assistant message": lambda: replay(ContextManager()),
        "whole number": lambda: replay(ctx, limit="8k"),
        "Unknown key of the options": lambda: replay(ctx, recal=False),
        "leave out question": lambda: replay(ctx, question="Why?"),
        "must be a function": lambda: replay(ctx, on_question="retriever"),
        "needs the price": lambda: replay(ctx, prices={"output": 1}),
        "must be a dict": lambda: replay(ctx, prices=2.5),
        "must not be negative": lambda: Prices(1, cached=-1),
        "finite number": lambda: Prices("2.50"),
        "above 0": lambda: Prices(0),
        "calls are 0 to 2": lambda: replay(ctx).prompt(3),
        "Unknown column": lambda: replay(ctx).total("costs"),
    }.items():
        with pytest.raises(InputError, match=cause):
            call()
