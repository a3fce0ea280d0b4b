"""The chats as they were really sent, their recorded usage, and their prices."""

import json
import sys
from functools import partial

import pytest
from genai_prices import Usage, calc_price
from langchain_core.messages import AIMessage, HumanMessage

from benchmarks import checker
from benchmarks.common import trimmed
from langchain_mosaic import from_langchain
from mosaic import Message, lab, load_transcript, to_openai
from mosaic.lab.prices import _list_prices
from mosaic.lab.usage import usage_of
from tests.lab.chats import FACTS, chat_of, talk
from tests.loading import samples

evaluate = partial(lab.evaluate, probes=FACTS, progress=False)
PRICES = {"input": 3, "cached": 0.3, "output": 15}
HIDDEN = 6000
RATIO = 1.3


def recorded(messages, limit=None, cold=()):
    """A chat whose provider counts higher and was sent more than it holds, and what the provider charged for it."""
    chat, charged, before = [], 0, 0
    for message in messages:
        if message.role == "assistant":
            request = trimmed(to_openai(chat), limit) if limit else to_openai(chat)
            tokens = HIDDEN + round(RATIO * checker.request_tokens(request))
            cached = before if len(request) == len(chat) else HIDDEN
            if len(chat) // 2 in cold:
                cached = 0
            usage = {
                "prompt_tokens": tokens,
                "completion_tokens": 90,
                "prompt_tokens_details": {"cached_tokens": cached},
            }
            message = message.replace(metadata={"usage": usage})
            charged += ((tokens - cached) * 3 + cached * 0.3 + 90 * 15) / 1e6
            before = tokens
        chat.append(message)
    return chat_of(chat), charged


def test_without_usage_today_is_the_uncut_chat():
    messages = talk(60)
    result = evaluate(chat_of(messages), limits=[1000], prices={"input": 2, "cached": 2})
    sizes = [checker.request_tokens(to_openai(messages[:end])) for end in range(1, 120, 2)]
    assert (result.today["cost"], result.today["remembered"]) == (pytest.approx(sum(sizes) * 2e-6), 1)
    assert result.best["saved"] == pytest.approx(1 - result.best["cost"] / result.today["cost"])
    assert f"saves {result.today['cost'] - result.best['cost']:.3f}" in str(result)
    assert "Today, taken to be uncut" in str(result)


@pytest.mark.parametrize("cold", [(), range(5, 60, 5)], ids=["warm", "with pauses"])
def test_recorded_usage_is_today_and_a_limit_that_cuts_nothing_saves_nothing(cold):
    chat, charged = recorded(talk(60), cold=cold)
    result = evaluate(chat, limits=[1000, 50_000], prices=PRICES)
    assert result.today["cost"] == pytest.approx(charged)
    small, large, *_ = result.rows
    assert large["cost"] == pytest.approx(charged, rel=0.01)
    assert lab.replay(chat, limit=50_000, prices=PRICES).total("cost") == pytest.approx(large["cost"])
    assert HIDDEN < small["tokens"] <= HIDDEN + RATIO * 1000
    assert "shows about 6,000 tokens a call that the chats lack" in str(result)


def test_system_text_that_is_given_is_not_billed_twice():
    chat, charged = recorded(talk(30))
    result = evaluate(chat, limits=[50_000], prices=PRICES, system="Be brief. " * 1000)
    assert result.rows[0]["cost"] == pytest.approx(charged, rel=0.01)


def test_a_chat_that_is_already_trimmed_is_compared_with_that():
    chat, charged = recorded(talk(60), limit=1500)
    result = evaluate(chat, limits=[1500, 50_000], prices=PRICES)
    assert (result.today["cost"], result.today["remembered"]) == (pytest.approx(charged), None)
    assert result.rows[1]["tokens"] == pytest.approx(
        evaluate(recorded(talk(60))[0], limits=[900]).today["tokens"], 0.01
    )
    assert result.rows[2]["cost"] == pytest.approx(charged, rel=0.05)
    assert "calls had less than the whole chat" in str(result)


def test_a_replay_shows_what_the_chat_lacks():
    played = lab.replay(recorded(talk(10))[0])
    assert all(row["unlogged"] >= HIDDEN and row["cached"] <= row["tokens"] for row in played.rows)
    assert "unlogged" in [text.get_text() for text in played.plot().axes[0].get_legend().get_texts()]


def said(**more):
    return [samples.said("assistant", "Hi", **more)]


LANGCHAIN = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107, "input_token_details": {"cache_read": 60}}
CODEX = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 7, "reasoning_output_tokens": 4}
CLAUDE = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30, "output_tokens": 7}
OPENCODE = {"input": 10, "output": 3, "reasoning": 4, "cache": {"read": 60, "write": 30}}
LOGS = {
    "responses": said(usage={"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}}),
    "langchain": [AIMessage("Hi", usage_metadata=LANGCHAIN).model_dump()],
    "claude code": [{"type": "assistant", "message": said(usage=CLAUDE)[0]}],
    "pi": [
        samples.pi_record(
            "1", None, "assistant", "Hi", usage={"input": 10, "output": 7, "cacheRead": 60, "cacheWrite": 30}
        )
    ],
    "opencode": [
        {"info": {}, "messages": [{"info": {"role": "assistant", "tokens": OPENCODE}, "parts": [samples.text("Hi")]}]}
    ],
    "gemini cli": [
        samples.SESSION,
        samples.recorded("1", "gemini", "Hi", tokens={"input": 100, "output": 3, "thoughts": 4, "cached": 60}),
    ],
    "codex": [
        samples.rolled("response_item", said()[0]),
        samples.rolled("event_msg", {"type": "token_count", "info": {"last_token_usage": CODEX}}),
    ],
}


@pytest.mark.parametrize("name", LOGS)
def test_each_logs_usage_is_read(name, tmp_path):
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, LOGS[name])))
    usage = usage_of(load_transcript(tmp_path / "log.jsonl").all_messages()[0])
    assert (usage.input, usage.cached, usage.output) == (100, 60, 7)


def test_the_usage_and_model_of_a_chat_that_the_langchain_adapter_stored_give_its_cost():
    reply = AIMessage("It is KX-4471.", usage_metadata=LANGCHAIN, response_metadata={"model_name": "gpt-4o-2024-08-06"})
    result = evaluate(chat_of(from_langchain([HumanMessage("Hi"), reply])), probes={"Which?": "KX-4471"}, limits=[500])
    listed = calc_price(Usage(input_tokens=100, cache_read_tokens=60, output_tokens=7), "gpt-4o-2024-08-06")
    assert result.today["cost"] == pytest.approx(float(listed.total_price))
    assert "Today, as recorded: $" in str(result)


def test_each_call_is_priced_as_its_own_model_with_what_it_wrote_to_the_cache():
    models = ["claude-opus-4-5", "claude-haiku-4-5"]
    replies = [Message("assistant", "KX-4471", metadata={"model": model, "usage": CLAUDE}) for model in models]
    usage = Usage(input_tokens=100, cache_read_tokens=60, cache_write_tokens=30, output_tokens=7)
    result = evaluate(chat_of(replies), probes={"Which?": "KX-4471"}, limits=[500])
    assert result.today["cost"] == pytest.approx(sum(float(calc_price(usage, model).total_price) for model in models))


@pytest.mark.parametrize(
    "model", ["openai:gpt-4o", "anthropic/claude-sonnet-4-5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0"]
)
def test_a_named_model_has_prices_on_any_route(model):
    assert lab.replay(chat_of(talk(2)), model=model).total("cost") > 0


def test_without_list_prices_the_result_says_how_to_get_costs(monkeypatch):
    assert "No list prices are known for our-own" in str(evaluate(chat_of(talk(2)), limits=[500], model="our-own"))
    _list_prices.cache_clear()
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    assert "mosaic-context[prices]" in str(evaluate(chat_of(talk(2)), limits=[500], model="gpt-4.1-nano"))
    _list_prices.cache_clear()
