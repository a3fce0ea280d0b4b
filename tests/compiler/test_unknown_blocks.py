"""What Mosaic does not understand, it leaves alone: properties over chats with made-up types of block."""

import random

import pytest

from mosaic import BudgetError, ContextManager, HistoryTools, Message, ToolCall, fit
from tests.compiler.chats import call, chat, prose, reply, result, text, user


def made_up_chat(seed):
    """A chat in which blocks of unknown types refer to each other in every way, and the ids that link them."""
    rng = random.Random(seed)
    messages = []
    waiting = []

    def word():
        return "".join(rng.choices("bdfgklmnprstvz", k=5))

    def payload():
        return {word(): prose(rng.random(), rng.choice([3, 40, 400]))}

    def asking(link):
        return {"type": word(), rng.choice(["id", "call_id"]): link, **payload()}

    def answering(link):
        return {"type": word(), f"{word()}_id": link, **payload()}

    for turn in range(rng.randint(1, 5)):
        messages.append(user(f"Question {turn}: {prose(turn, 10)}"))
        for step in range(rng.randint(1, 8)):
            link = f"link-{turn}-{step}"
            blocks = [answering(waiting.pop()) for _ in range(len(waiting)) if rng.random() < 0.5]
            shape = rng.choice(["pair", "later", "by a tool", "by the user", "wrapped", "setting"])
            if shape in ("pair", "later", "setting"):
                if shape == "setting":
                    messages.append(Message("system", [{"type": word(), "level": link}]))
                else:
                    blocks.append(asking(link))
                if shape == "pair":
                    blocks.append(answering(link))
                elif shape == "later":
                    waiting.append(link)
                messages += [call(f"c-{link}", content=blocks or ""), result(f"c-{link}", prose(link, 100))]
                continue
            calls = [ToolCall(link, "run")] if shape == "wrapped" else []
            messages.append(Message("assistant", [*blocks, asking(link)], tool_calls=calls))
            answer = [answering(link)]
            messages.append(user(answer) if shape == "by the user" else result(link, answer))
        messages.append(reply([*map(answering, waiting), {"type": "text", "text": f"Answer {turn}."}]))
        waiting.clear()
    return messages[:-1] if rng.random() < 0.5 else [*messages, user("And now?")]


def shape_of(messages):
    return [(m.role, m.blocks or m.content, m.tool_calls, m.tool_call_id, m.fields) for m in messages]


def own_blocks(messages):
    return [(message.role, block) for message in messages for block in message.blocks if block["type"] != "text"]


def settings_in(messages):
    return [block for role, block in own_blocks(messages) if role == "system"]


def types_by_link(messages):
    found = {}
    for _, block in own_blocks(messages):
        link = next(value for value in block.values() if value.startswith("link-"))
        found.setdefault(link, []).append(block["type"])
    return found


@pytest.mark.parametrize("seed", range(30))
def test_a_chat_that_fits_goes_out_unchanged(seed):
    messages = made_up_chat(seed)
    whole = fit(messages, limit=1_000_000)
    assert shape_of(whole.messages) == shape_of(messages)
    assert shape_of(fit(messages, limit=int(whole.tokens * 1.02)).messages) == shape_of(messages)


@pytest.mark.parametrize("seed", range(60))
def test_linked_blocks_stay_or_go_together_and_keep_their_types(seed):
    messages = made_up_chat(seed)
    given = {block["type"]: (role, block) for role, block in own_blocks(messages)}
    for limit in (1500, 2500, 4000, 8000):
        try:
            prompt = fit(messages, limit=limit)
        except BudgetError:
            assert limit < 4000
            continue
        assert prompt.tokens == sum(prompt.report.sections.values()) <= limit
        in_chat = types_by_link(messages)
        assert all(types == in_chat[link] for link, types in types_by_link(prompt.messages).items())
        for role, block in own_blocks(prompt.messages):
            given_role, given_block = given[block["type"]]
            assert (role, block.keys()) == (given_role, given_block.keys())
            assert block == given_block or role in ("tool", "user")  # only a result's text may be cut
        assert settings_in(prompt.messages) == settings_in(messages)
        if messages[-1].blocks:
            assert prompt.messages[-1].blocks[0]["type"] == messages[-1].blocks[0]["type"]


@pytest.mark.parametrize("seed", range(10))
def test_a_chat_that_grew_step_by_step_gives_the_same_request(seed):
    messages = made_up_chat(seed)
    context = ContextManager()
    for message in messages:
        context.add_messages([message])
        grown = context.compile(limit=5000)
    anew = ContextManager()
    anew.restore(context.snapshot())
    assert shape_of(grown.messages) == shape_of(anew.compile(limit=5000).messages)


def test_the_text_that_is_cut_from_a_wrapper_can_be_read_back():
    log = "\n".join(f"Copied part {number}" for number in range(3000))
    asked = Message("assistant", [{"type": "run_call", "call_id": "c1"}])
    context = chat(user("Copy"), asked, result("c1", [{"type": "run_output", "output": {"log": log}}]))
    (block,) = context.compile(limit=1000).messages[-1].blocks
    assert "part 1500\n" not in block["output"]["log"]
    assert "Copied part 1500" in HistoryTools(context).search("part 1500")


def test_a_tools_own_data_is_not_taken_for_links():
    steps = [call("a"), result("a", [{"type": "order", "id": "7", "note": prose(1, 2000)}])]
    steps += [reply("Seen."), user("Items?"), call("b"), result("b", [{"type": "item", "order_id": "7"}])]
    assert chat(user("Orders?"), *steps).compile(limit=150).messages[-1].blocks == steps[-1].blocks


COMPACTION = {"type": "compaction", "content": "They spoke of pumps."}


def compacted(**keywords):
    return chat(user(prose(1, 30_000), **keywords), reply([COMPACTION, "Noted."]), user("And now?"))


def test_text_before_claudes_compaction_is_sent_and_not_counted():
    context = compacted()
    prompt = context.compile(limit=1000, model="claude-opus-5-5")
    assert shape_of(prompt.messages) == shape_of(context.all_messages())
    assert prompt.tokens == sum(prompt.report.sections.values()) < 150


def test_a_failed_compaction_and_another_providers_hide_nothing():
    failed = chat(user(prose(1, 3000)), reply([COMPACTION | {"content": None}, "Noted."]), user("And now?"))
    assert failed.compile(limit=50_000, model="claude-opus-5-5").tokens > 3000
    assert compacted().compile(limit=200_000, model="gpt-4o").tokens > 30_000


def test_a_pinned_message_is_not_hidden_behind_a_compaction():
    context = chat(user("Never use the red valve.", pinned=True), reply([COMPACTION, "Noted."]), user("And now?"))
    prompt = context.compile(limit=1000, model="claude-opus-5-5")
    assert [COMPACTION in message.blocks for message in prompt.messages] == [False, True, False, False, False]
    assert "red valve" in prompt.messages[2].content


def test_mistral_gets_no_extra_field_and_learns_who_spoke():
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": "Hi", "name": "ana"},
        {"role": "assistant", "content": "Hello", "reasoning_content": "Hm.", "name": "bot"},
        {"role": "user", "content": "So?"},
    ]
    prompt = fit(messages, limit=1000, model="mistral-large")
    assert {key for message in prompt.to_openai() for key in message} == {"role", "content"}
    assert (prompt.to_openai()[0]["role"], text(prompt)) == ("system", "Be brief.\nana: Hi\nHello\nSo?")


@pytest.mark.parametrize("model", [None, "my-own-model"])
def test_cut_off_arguments_become_an_object_and_free_text_stays(model):
    calls = [ToolCall("a", "f", '{"city": "Os'), ToolCall("b", "sql", "SELECT 1", {"type": "custom"})]
    context = chat(user("Go"), Message("assistant", tool_calls=calls), result("a"), result("b"))
    sent = context.compile(limit=1000, model=model).messages[1].tool_calls
    assert [call.arguments for call in sent] == ['{"input": "{\\"city\\": \\"Os"}', "SELECT 1"]
