"""Tools share the budget: which of many a request offers."""

import pytest

from mosaic import BudgetError, ContextManager, InputError, fit
from tests.compiler.chats import call, chat, prose, reply, result, small_talk, user

PURPOSES = {
    "get_weather": "Give the weather forecast for a city: rain, wind and temperature.",
    "book_flight": "Book a flight ticket between two airports.",
    "createInvoice": "Create an invoice, and send the bill to a customer.",
}


def schema(name, description):
    parameters = {"type": "object", "properties": {"text": {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def many_tools(count=200, words=60):
    fillers = [schema(f"tool_{number}", prose(number, words)) for number in range(count - len(PURPOSES))]
    return [*fillers, *(schema(*item) for item in PURPOSES.items())]


TOOLS = many_tools()
RAIN = "Will there be rain or wind in Oslo, by the weather forecast?"
FLIGHT = "Book me a flight ticket from Oslo airport."


def offered(context, **options):
    prompt = context.compile(**{"limit": 8000, "tools": TOOLS, "select_tools": True, **options})
    return [tool["function"]["name"] for tool in prompt.tools]


def test_compile_sends_every_tool_unless_it_is_asked_to_choose():
    assert chat(user(RAIN)).compile(limit=100_000, tools=TOOLS).tools == TOOLS
    with pytest.raises(BudgetError, match="select_tools=True"):
        chat(user(RAIN)).compile(limit=8000, tools=TOOLS)
    with pytest.raises(InputError, match="select_tools"):
        chat(user(RAIN)).compile(limit=8000, select_tools="yes")


@pytest.mark.parametrize("limit", [1000, 8000, 1_000_000])
def test_the_likely_tools_are_sent_and_counted_at_any_size(limit):
    prompt = fit([user(RAIN)], limit=limit, tools=TOOLS, select_tools=True)
    names = [tool["function"]["name"] for tool in prompt.tools]
    assert ("get_weather" in names, names[-1], len(names) < 45) == (True, "find_tools", True)
    assert prompt.tokens == fit([user(RAIN)], limit=limit, tools=prompt.tools).tokens < limit / 2


def test_a_few_tools_are_all_sent_even_where_the_hidden_prompt_takes_their_room():
    few = [schema(name, "Do it.") for name in "ab"]
    assert fit([user(RAIN)], limit=1200, tools=few, select_tools=True, model="claude-opus-5-5").tools == few


def test_the_model_is_told_what_else_exists():
    def told(limit):
        return fit([user(RAIN)], limit=limit, tools=TOOLS, select_tools=True).tools[-1]["function"]["description"]

    names = offered(chat(user(RAIN)))
    assert all((tool["function"]["name"] in names) or tool["function"]["name"] in told(8000) for tool in TOOLS)
    assert "tool* (" in told(1000)


def test_meaning_finds_what_words_do_not():
    context = chat(user("Is it stormy and cloudy outside?"))
    assert ("get_weather" in offered(context), "get_weather" in offered(context, embed=False)) == (True, False)


@pytest.mark.parametrize("query", ["tool_77", "tool_77, createInvoice", TOOLS[77]["function"]["description"]])
def test_a_tool_that_is_found_stays(query):
    context = chat(user(RAIN))
    assert "tool_77" not in offered(context, embed=False)
    found = context.compile(limit=8000, tools=TOOLS, select_tools=True).find_tools({"query": query})
    context.add_messages([call(name="find_tools", query=query), result(content=found)])
    assert "tool_77" in offered(context, embed=False)
    context.add_messages([reply("Done."), *small_talk(300), user(FLIGHT)])
    assert {"tool_77", "book_flight"} <= set(offered(context, embed=False))


def test_a_search_with_no_query_or_no_match_says_so():
    prompt = fit([user(RAIN)], limit=8000, tools=TOOLS, select_tools=True, embed=False)
    assert prompt.find_tools('{"que').startswith("Error")
    assert prompt.find_tools('{"query": "zebra"}').startswith("No tool matches")


def test_a_tool_that_was_called_or_is_forced_is_offered():
    context = chat(user(RAIN), call(name="tool_5"), result(), reply("Done."), user(FLIGHT))
    forced = {"type": "function", "function": {"name": "tool_9"}}
    assert {"tool_5", "tool_9"} <= set(offered(context, tool_choice=forced, embed=False))


def test_the_tools_change_only_when_a_question_asks_for_another():
    context = chat(user(RAIN))
    first = offered(context, embed=False)
    for messages in ([call(name="get_weather"), result()], [reply("Wet."), user("Thanks! Please go on.")]):
        context.add_messages(messages)
        assert offered(context, embed=False) == first
    context.add_messages([reply("Yes."), user(FLIGHT)])
    assert "book_flight" not in first
    assert {"get_weather", "book_flight"} <= set(offered(context, embed=False))
    anew = ContextManager()
    anew.restore(context.snapshot())
    assert offered(anew) == offered(context)


def test_more_tools_in_use_than_there_is_room_for_leave_the_question_its_own():
    steps = [message for n in range(100) for message in (call(f"c{n}", f"tool_{n}"), result(f"c{n}"))]
    names = offered(chat(user("Go"), *steps, reply("Done."), user(FLIGHT)))
    assert ({"tool_99", "book_flight"} <= set(names), "tool_0" in names) == (True, False)


def test_seventy_large_tools_leave_the_history_its_room():
    tools = many_tools(70, 190)
    context = chat(*small_talk(2000), user(RAIN))
    sections = [context.compile(limit=32_000, tools=tools, select_tools=on).report.sections for on in (False, True)]
    assert sections[0]["tools"] > 24_000 > 8000 > sections[1]["tools"]
    assert sections[1]["history"] > 4 * sections[0]["history"]


def test_the_report_says_why_each_tool_is_in_or_out():
    context = chat(user(FLIGHT), call(name="tool_5"), result(), reply("Done."), user(RAIN))
    report = context.compile(limit=8000, tools=TOOLS, select_tools=True, embed=False).report
    assert "it matches the question" in report.why("get_weather")
    assert "it was called in this chat" in report.why("tool tool_5")
    assert "earlier question" in report.why("book_flight")
    assert "can load it with find_tools" in report.why("createInvoice")


@pytest.mark.parametrize("own", [{"type": "tool_search"}, schema("find_tools", "Mine.")])
def test_another_tool_search_is_left_to_do_its_work(own):
    assert fit([user(RAIN)], limit=100_000, tools=[*TOOLS, own], select_tools=True).tools == [*TOOLS, own]


@pytest.mark.parametrize(
    "form",
    [
        lambda function: {"type": "function", **function},
        lambda function: {"name": function["name"], "description": function["description"], "input_schema": {}},
        lambda function: {"toolSpec": function},
        lambda function: {"function_declarations": [function]},
    ],
    ids=["responses", "anthropic", "bedrock", "gemini"],
)
def test_find_tools_has_the_form_of_the_other_tools_and_a_providers_own_tool_stays(form):
    tools = [{"type": "web_search"}, *(form(tool["function"]) for tool in TOOLS)]
    sent = fit([user(RAIN)], limit=8000, tools=tools, select_tools=True).tools
    assert (sent[0], sent[-1].keys(), "find_tools" in str(sent[-1])) == (tools[0], tools[1].keys(), True)
