"""`fit`, and the cache behind it."""

import copy
import gc
import json
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from langchain_core.messages import HumanMessage
from openai.types.chat import ChatCompletionMessage

from mosaic import BudgetError, InputError, Message, fit, from_openai
from mosaic.calls.lists import chats
from mosaic.calls.lists.chats import forget_lists
from tests.contract.chats import say, talk, tool_exchange
from tests.llama_index_adapter.support import prose

FACT = [say("user", "My locker code is zebra-4711."), say("assistant", "Thanks.")]
ASKED = say("user", "What is my locker code?")


def text_of(prompt):
    return json.dumps(prompt.to_openai())


class Counter:
    """Counts words, and keeps every text that it was given."""

    def __init__(self):
        self.seen = []

    def __call__(self, text):
        self.seen.append(text)
        return len(text.split())


def test_a_list_that_fits_goes_out_as_it_came():
    messages = [say("developer", "Be brief."), *tool_exchange("In stock"), say("user", "And the price?", name="ana")]
    assert fit(messages, limit=1000).to_openai() == messages


def test_a_long_list_fits_recalls_and_is_left_unchanged():
    messages = [say("system", "Be brief."), *FACT, *talk(200), ASKED]
    before = copy.deepcopy(messages)
    prompt = fit(messages, limit=800)
    assert prompt.tokens <= 800
    assert prompt.to_openai()[0] == messages[0]
    assert "zebra-4711" in text_of(prompt)
    assert "cut by the budget" in prompt.report.why("A3 ")
    assert messages == before


def test_tools_are_counted_and_a_broken_loop_is_repaired():
    tools = [{"type": "function", "function": {"name": "find", "description": prose(200)}}]
    messages = [*tool_exchange("Lost")[:2], *tool_exchange(prose(5000), "c2")[:3]]
    prompt = fit(messages, limit=600, tools=tools)
    assert prompt.report.sections["tools"] > 200
    assert prompt.tokens <= 600
    assert [message.tool_call_id for message in prompt.messages if message.role == "tool"] == ["c1", "c2"]
    with pytest.raises(BudgetError):
        fit(messages, limit=200, tools=tools)


def test_dicts_messages_and_the_sdks_objects_may_be_mixed():
    mixed = (Message("user", "Hi"), ChatCompletionMessage(role="assistant", content="Hello"), say("user", "Why?"))
    assert [message.content for message in fit(iter(mixed), limit=100).messages] == ["Hi", "Hello", "Why?"]


def test_a_list_with_no_chat_in_it():
    assert fit([say("system", "Be brief.")], limit=100).to_openai() == [say("system", "Be brief.")]
    assert fit([], limit=100, question="Why?").to_openai() == [say("user", "Why?")]


@pytest.mark.parametrize(
    ("messages", "options", "error"),
    [
        ("Hello", {}, "Expected a list"),
        (["Hello"], {}, "must be a dict"),
        ([say("system", "Hi"), {"content": "Hi"}], {}, "Message 1: "),
        ([say("system", "Hi"), say("user", 7)], {}, "Message 1: .*content"),
        ([HumanMessage("Hi")], {}, "with_limit"),
        ([ASKED], {"recall": "user"}, "Store"),
        ([ASKED], {"limt": 5}, "limt"),
    ],
)
def test_bad_input_says_what_is_wrong(messages, options, error):
    with pytest.raises(InputError, match=error):
        fit(messages, limit=100, **options)


def test_a_message_has_a_date_only_if_it_carries_one():
    rest = [*talk(100), ASKED]
    prompt = fit([*FACT, *rest], limit=800)
    assert str(datetime.now(UTC).year) not in text_of(prompt)
    assert all(message.day is None for message in prompt.messages)
    dated = [message.replace(timestamp=datetime(2019, 3, 4, tzinfo=UTC)) for message in from_openai(FACT)]
    assert "2019" in text_of(fit([*dated, *rest], limit=800))


@pytest.mark.parametrize("read", [list, from_openai])
def test_a_list_that_extends_another_costs_only_its_new_messages(read):
    counter = Counter()
    messages = [*talk(300), say("user", "Why?")]
    fit(read([say("system", "It is one o'clock."), *messages]), limit=500, counter=counter, recall=False)
    counter.seen.clear()
    longer = json.loads(json.dumps([say("system", "It is two."), *messages, say("assistant", "Because."), ASKED]))
    fit(read(longer), limit=500, counter=counter, recall=False)
    assert "Because." in counter.seen
    assert not any(text.startswith(("U", "A")) for text in counter.seen)


def test_a_message_that_is_changed_in_place_is_noticed():
    messages = [*tool_exchange("In stock"), say("user", [{"type": "text", "text": "Why?"}])]
    fit(messages, limit=1000)
    messages[0]["content"] = "Find the other"
    assert fit(messages, limit=1000).to_openai() == messages
    messages[1]["tool_calls"][0]["function"]["arguments"] = '{"part": "hose"}'
    assert fit(messages, limit=1000).to_openai() == messages
    messages[-1]["content"][0]["text"] = "How?"
    assert fit(messages, limit=1000).to_openai() == messages


def branching_lists(seed, steps=40):
    """Lists that grow, go back and part ways, as those of users who start alike do."""
    chance = random.Random(seed)
    lists = [[*FACT, *talk(20, words=15)]]
    for step in range(steps):
        start = chance.choice(lists[-4:])
        start = start[: len(start) - chance.choice([0, 0, 0, 1, 2, 7, len(start) * 2 // 3])]
        own = f"secret{step} {prose(10, step)}"
        new = chance.choice(
            [tool_exchange(prose(150, step), f"c{step}")[:3], [say("assistant", own), ASKED], [say("user", own)]]
        )
        lists.append([*start, *new])
    return lists


def outcome(prompt):
    return prompt.to_openai(), prompt.figures, [(item.position, item.fate, item.text) for item in prompt.report.items]


def cold_outcomes(lists):
    outcomes = []
    for messages in lists:
        forget_lists()
        outcomes.append(outcome(fit(messages, limit=700)))
    return outcomes


@pytest.mark.parametrize("seed", range(3))
def test_a_request_and_its_report_do_not_depend_on_the_lists_before_or_after(seed):
    lists = branching_lists(seed)
    prompts = [fit(messages, limit=700) for messages in lists]
    assert list(map(outcome, prompts)) == cold_outcomes(lists)


def test_threads_get_the_requests_that_a_new_worker_would():
    lists = branching_lists(7)
    with ThreadPoolExecutor(8) as threads:
        outcomes = list(threads.map(lambda messages: outcome(fit(messages, limit=700)), lists * 3))
    assert outcomes == cold_outcomes(lists) * 3


def test_a_summary_reaches_only_the_lists_that_it_covers_and_the_same_summarizer():
    def summarizer(request):
        return "Ana's code is known." if "zebra" in request or "Ana's" in request else "Nothing much."

    start = talk(60)
    ana = [*start, *FACT, *talk(25, words=41), say("user", "Why?")]
    assert "Ana's code" in text_of(fit(ana, limit=1500, summarizer=summarizer))
    assert "Ana's code" not in text_of(fit(ana, limit=1500))
    assert "Ana's code" not in text_of(fit(ana, limit=1500, summarizer=lambda request: "Other."))
    bob = [*start, *talk(30, words=42), say("user", "Why?")]
    assert "Ana's code" not in text_of(fit(bob, limit=1500, summarizer=summarizer))


def test_the_cache_is_bounded(monkeypatch):
    recent = chats._RecentLists(200_000)
    monkeypatch.setattr(chats, "_recent", recent)
    for user in range(50):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{'A' * 40_000}"}}
        fit([say("user", f"I am {user}"), say("assistant", "Hi"), say("user", [image])], limit=8000)
    gc.collect()
    assert recent._chats.size == 3
    assert len(recent._by_start) == 9
