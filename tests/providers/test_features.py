"""Providers' own features, in runs of 100 steps through the real clients. The strict provider refuses nothing."""

import itertools
import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI, custom_tool

from langchain_mosaic import MosaicMiddleware, with_limit
from tests.compiler.chats import prose
from tests.providers.clients import LANGCHAIN, picture
from tests.support.provider import Reply

STEPS = 100
LIMIT = 12_000
ROWS = "\n".join(f"{row},{row * 7}" for row in range(3000))
WEB_SEARCH = {"type": "web_search_20260209", "name": "web_search"}


def slow(case):
    return pytest.param(case, marks=pytest.mark.slow)


@pytest.fixture(autouse=True, params=["v0", slow("v1")])
def output_version(request, monkeypatch):
    """LangChain gives a reply's blocks as the provider wrote them, or in its own standard form."""
    if request.param == "v1":
        monkeypatch.setenv("LC_OUTPUT_VERSION", "v1")


def last_block(reply):
    return reply.content[-1].get("value", reply.content[-1])


def look(page: int) -> str:
    """Read a page."""
    return prose(page, 300)


def claude(provider, model="claude-opus-5-5", **settings):
    return LANGCHAIN["anthropic"](provider, model=model, **settings)


def gpt(provider):
    return ChatOpenAI(model="gpt-5.4", base_url=provider.openai_url, api_key="none", use_responses_api=True)


def results_of(reply):
    return [ToolMessage(look(len(call["id"])), tool_call_id=call["id"]) for call in reply.tool_calls]


def run(provider, llm, tools, reply_at, answer=results_of, turn_length=40):
    """A loop that keeps its own list. `answer` gives the messages that follow a reply."""
    provider.limit = LIMIT
    numbers = itertools.count()

    def respond(request):
        step = next(numbers)
        return Reply(f"Done at {step}.", thinking="Hm.") if step % turn_length == turn_length - 1 else reply_at(step)

    provider.respond = respond
    model = with_limit(llm, limit=LIMIT).bind_tools(tools)
    messages = [SystemMessage("Be careful."), HumanMessage("Mend the pump.")]
    for step in range(STEPS):
        reply = model.invoke(messages)
        messages.append(reply)
        messages += [HumanMessage(f"Go on from {step}.")] if reply.text.startswith("Done") else answer(reply)
    assert (provider.refusals, len(provider.requests)) == ([], STEPS)
    return messages


def sent(request):
    return json.dumps(request.body.get("messages") or request.body["input"])


def use(step, kind="server_tool_use", name="web_search", **more):
    return {"type": kind, "id": f"srvtoolu_{step}", "name": name, "input": {"query": f"pump {step}"}, **more}


def found(step):
    page = {
        "type": "web_search_result",
        "url": "https://a.invalid",
        "title": prose(step, 200),
        "encrypted_content": "e",
    }
    return {"type": "web_search_tool_result", "tool_use_id": f"srvtoolu_{step}", "content": [page]}


def test_a_paused_turn_goes_back_as_it_came(provider):
    def reply_at(step):
        return Reply(blocks=[found(step - 1)] * (step > 0) + [use(step)], stop="pause_turn")

    run(provider, claude(provider), [WEB_SEARCH], reply_at, turn_length=STEPS + 1)
    for step, request in enumerate(provider.requests[1:]):
        assert request.turns[-1].own[-1] == use(step)
        assert [turn.text[:14] for turn in request.turns if turn.role == "user"] == ["Mend the pump."]


@pytest.mark.parametrize("kind", ["server_tool_use", slow("mcp_tool_use")])
def test_a_server_tools_result_in_the_next_step_stays_or_goes_with_its_call(provider, kind):
    def result(step):
        if kind == "server_tool_use":
            return found(step)
        return {"type": "mcp_tool_result", "tool_use_id": f"srvtoolu_{step}", "is_error": False, "content": prose(step)}

    def reply_at(step):  # each turn's last call gets no result
        more = {"server_name": "parts"} if kind == "mcp_tool_use" else {}
        blocks = [result(step - 1)] * (step % 40 > 0) + [use(step, kind, **more)]
        return Reply(blocks=blocks, calls=[("look", {"page": step})])

    run(provider, claude(provider, betas=["mcp-client-2025-11-20"]), [look, WEB_SEARCH], reply_at)
    assert all(f"srvtoolu_{step - 1}" in sent(request) for step, request in enumerate(provider.requests) if step % 40)


def test_results_for_claudes_code_are_whole_and_cost_nothing(provider):
    def reply_at(step):
        start = step - step % 10
        caller = {"type": "code_execution_20260120", "tool_id": f"srvtoolu_{start}"}
        call = {"type": "tool_use", "id": f"toolu_{step}", "name": "look", "input": {"page": step}, "caller": caller}
        if step % 10 < 9:
            return Reply(blocks=[use(step, name="code_execution")] * (step == start) + [call], stop="tool_use")
        output = {"type": "code_execution_result", "stdout": prose(step, 900), "stderr": "", "return_code": 0}
        ended = {"type": "code_execution_tool_result", "tool_use_id": caller["tool_id"]}
        return Reply(blocks=[ended | {"content": output | {"content": []}}], calls=[("look", {"page": step})])

    def answer(reply):
        is_for_code = "tool_id" in str(reply.content[-1])
        return [ToolMessage(ROWS, tool_call_id=reply.tool_calls[0]["id"])] if is_for_code else results_of(reply)

    tools = [look, {"type": "code_execution_20260120", "name": "code_execution"}]
    run(provider, claude(provider), tools, reply_at, answer, turn_length=STEPS + 1)
    for step, request in enumerate(provider.requests):
        texts = [text for turn in request.turns for _, text in turn.results]
        running = step % 10
        assert texts[len(texts) - running :] == [ROWS] * running


def deferred(count=200):
    def tool(number):
        described = f"Tool {number}. {prose(number, 60)}"
        return StructuredTool.from_function(look, name=f"t{number}", description=described, extras=extras)

    extras = {"defer_loading": True}
    return [tool(number) for number in range(count)]


def test_claudes_deferred_tools_cost_nothing_until_they_are_loaded_and_then_stay(provider):
    def reply_at(step):
        references = [{"type": "tool_reference", "tool_name": f"t{step}"}]
        content = {"type": "tool_search_tool_search_result", "tool_references": references}
        loaded = {"type": "tool_search_tool_result", "tool_use_id": f"srvtoolu_{step}", "content": content}
        blocks = [use(step, name="tool_search_tool_bm25"), loaded] if step % 25 == 0 else []
        return Reply(blocks=blocks, calls=[(f"t{step - step % 25}", {"page": step})])

    search = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
    run(provider, claude(provider), [*deferred(), search], reply_at)
    last = provider.requests[-1]
    assert len(last.body["tools"]) == 201
    assert [tool["name"] for tool in last.tools] == ["t0", "t25", "t50", "t75", "tool_search_tool_bm25"]


@pytest.mark.slow
def test_openais_tool_search_passes_and_what_it_loaded_stays(provider):
    def reply_at(step):
        ids = {"execution": "server", "status": "completed"}
        schema = {"type": "function", "name": "t0", "parameters": {}, "strict": False}
        searched = [
            {"type": "tool_search_call", "id": "ts_1", "arguments": {"query": "pump"}, **ids},
            {"type": "tool_search_output", "id": "tso_1", "tools": [schema], **ids},
        ]
        return Reply(blocks=[] if step else searched, calls=[("t0", {"page": step})])

    search = {"type": "tool_search", "parameters": {"type": "object", "properties": {}}}
    run(provider, gpt(provider), [*deferred(), search], reply_at)
    assert all(sent(request).count("tool_search_output") == 1 for request in provider.requests[1:])


def test_a_custom_tools_result_keeps_its_type_and_its_gist(provider):
    @custom_tool
    def shell(command: str) -> str:
        """Run a command."""
        lines = range(1500 if command.endswith("8") else 10)
        return "\n".join([f"Started {command}", *(prose(line, 8) for line in lines), "ERROR: no space"])

    def reply_at(step):
        ids = {"id": f"ctc_{step}", "call_id": f"call_{step}"}
        return Reply(blocks=[{"type": "custom_tool_call", "name": "shell", "input": f"job {step}", **ids}])

    run(provider, gpt(provider), [shell], reply_at, lambda reply: [shell.invoke(reply.tool_calls[0])])
    newest = provider.requests[-1].body["input"][-1]
    assert newest["type"] == "custom_tool_call_output"
    assert all(part in newest["output"] for part in ("Started job 98", "omitted", "ERROR: no space"))


@pytest.mark.parametrize("is_bare_url", [False, True])
@pytest.mark.slow
def test_a_computer_call_keeps_its_screenshot(provider, is_bare_url):
    url = picture(640, 480)["image_url"]["url"]

    def reply_at(step):
        ids = {"id": f"cu_{step}", "call_id": f"call_{step}", "status": "completed"}
        return Reply(blocks=[{"type": "computer_call", "action": {"type": "wait"}, "pending_safety_checks": [], **ids}])

    def answer(reply):
        content = url if is_bare_url else [{"type": "input_image", "image_url": url}]
        kwargs = {"type": "computer_call_output"}
        return [ToolMessage(content, tool_call_id=last_block(reply)["call_id"], additional_kwargs=kwargs)]

    run(provider, gpt(provider), [{"type": "computer"}], reply_at, answer)
    last = provider.requests[-1]
    assert (last.body["input"][-1]["call_id"], last.body["input"][-1]["output"]["image_url"]) == ("call_98", url)
    assert "<chat_steps>" in last.text


def test_a_patch_that_a_user_message_answers_is_a_step(provider):
    def reply_at(step):
        operation = {"type": "update_file", "path": f"p{step}.py", "diff": prose(step, 150)}
        ids = {"id": f"apc_{step}", "call_id": f"call_{step}", "status": "completed"}
        return Reply(blocks=[{"type": "apply_patch_call", "operation": operation, **ids}])

    def answer(reply):
        call_id = last_block(reply)["call_id"]
        output = {"type": "apply_patch_call_output", "call_id": call_id, "status": "completed", "output": look(1)}
        return [HumanMessage([output])]

    run(provider, gpt(provider), [{"type": "apply_patch"}], reply_at, answer, turn_length=STEPS + 1)
    assert provider.requests[-1].question == "Mend the pump."
    assert provider.requests[-1].body["input"][-1]["output"] == look(1)


def test_mcp_approvals_stay_with_their_requests_and_the_list_of_tools_outlasts_the_window(provider):
    def reply_at(step):
        named = {"server_label": "parts", "name": "order", "arguments": "{}"}
        listed = {"type": "mcp_list_tools", "id": "mcpl_1", "server_label": "parts"}
        done = {"type": "mcp_call", "id": f"mcp_{step}", "approval_request_id": f"mcpr_{step - 1}", **named}
        blocks = [done | {"output": look(step)}] if step % 40 else []
        if not step:
            blocks = [listed | {"tools": [{"name": "order", "input_schema": {}}]}]
        return Reply(blocks=[*blocks, {"type": "mcp_approval_request", "id": f"mcpr_{step}", **named}])

    def answer(reply):
        asked = last_block(reply)["id"]
        return [HumanMessage([{"type": "mcp_approval_response", "approve": True, "approval_request_id": asked}])]

    server = {"type": "mcp", "server_label": "parts", "server_url": provider.url}
    run(provider, gpt(provider), [server], reply_at, answer)
    assert all(sent(request).count("mcpl_1") == 1 for request in provider.requests[1:])


def calling(step):
    return Reply(calls=[("look", {"page": step})], thinking=f"Step {step}.")


def test_changes_to_claudes_tools_outlast_the_window_in_their_order(provider):
    changes = {2: "tool_addition", 20: "tool_removal", 45: "tool_addition", 50: "tool_removal"}
    steps = itertools.count()

    def answer(reply):
        kind = changes.get(next(steps))
        change = {"type": kind, "tool": {"type": "tool_reference", "name": "t0"}}
        return results_of(reply) + [SystemMessage([change])] * bool(kind)

    run(provider, claude(provider), [look, *deferred(1)], calling, answer)
    for step, request in enumerate(provider.requests):
        blocks = [b for m in request.body["messages"] if m["role"] == "system" for b in m["content"]]
        made = [kind for at, kind in changes.items() if at + (at > 39) < step]
        assert [block["type"] for block in blocks[-1:]] == made[-1:]


@pytest.mark.slow
def test_openais_additional_tools_outlast_the_window(provider):
    added = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "drill"}]}
    steps = itertools.count()

    def answer(reply):
        return results_of(reply) + [SystemMessage([added])] * (next(steps) == 20)

    run(provider, gpt(provider), [look], calling, answer)
    assert all(request.body["input"].count(added) == 1 for request in provider.requests[21:])


@pytest.mark.parametrize("every", [8, 60], ids=["all after it fits", "it leaves the window"])
@pytest.mark.slow
def test_text_before_a_compaction_is_not_counted_and_the_compaction_stays(provider, every):
    def reply_at(step):
        blocks = [{"type": "compaction", "content": f"Summary {step}."}] * (step % every == 5)
        return Reply(blocks=blocks, calls=[("look", {"page": step})])

    messages = run(provider, claude(provider), [look], reply_at)
    last = provider.requests[-1]
    compactions = [block["content"] for turn in last.turns for block in turn.own]
    assert compactions[-1] == f"Summary {93 if every == 8 else 65}."
    assert (sum(len(turn.results) for turn in last.turns) == sum(m.type == "tool" for m in messages) - 1) == (
        every == 8
    )


@pytest.mark.parametrize("model", ["deepseek-v4-pro", *map(slow, ["kimi-k2.6", "glm-5.1", "MiniMax-M2.7"])])
def test_another_model_through_anthropics_api_keeps_its_thinking(provider, model):
    run(provider, claude(provider, model), [look], calling, turn_length=7)
    last = provider.requests[-1]
    assert all(turn.thinking for turn in last.turns if turn.calls)
    assert (last.body["thinking"], last.body["betas"]) == ({"type": "adaptive"}, "")


def test_an_agent_that_is_given_a_paused_turn_adds_no_message(provider):
    agent = create_agent(claude(provider), [look, WEB_SEARCH], middleware=[MosaicMiddleware(limit=LIMIT)])
    agent.invoke({"messages": [HumanMessage("Weather?"), AIMessage([{"type": "text", "text": "Looking."}, use(1)])]})
    (request,) = provider.requests
    assert [(turn.role, turn.own) for turn in request.turns] == [("user", []), ("assistant", [use(1)])]


@pytest.mark.parametrize("api", ["anthropic", "bedrock", "openai", "mistral"])
def test_one_providers_own_calls_go_to_another_as_ordinary_ones(provider, api):
    call = {"type": "apply_patch_call", "id": "apc_1", "call_id": "call_1", "operation": {"path": "pump.py"}}
    output = {"type": "apply_patch_call_output", "call_id": "call_1", "output": "It was patched."}
    added = {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "drill"}]}
    reply = AIMessage([call], response_metadata={"id": "resp_1", "model_provider": "openai"})
    messages = [HumanMessage("Patch it."), SystemMessage([added]), reply, HumanMessage([output])]
    with_limit(LANGCHAIN[api](provider, **({"thinking": None} if api == "anthropic" else {})), limit=LIMIT).bind_tools(
        [look]
    ).invoke(messages)
    assert [text for _, text in provider.requests[0].turns[-1].results] == ["It was patched."]
