"""One chat in every format: a question, two calls with their results, an answer, and thanks on the next day."""

import json
from datetime import UTC, datetime

from google.genai import types
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict
from llama_index.core.base.llms.types import TextBlock, ToolCallBlock
from llama_index.core.llms import ChatMessage

QUESTION, INTENT, ANSWER, THANKS = "When is high tide?", "I will look.", "At 4 in Oban, at 5 in Mull.", "Thanks, café!"
THOUGHT = "Two ports."
TIDES = [("a", {"port": "Oban"}, "04:10"), ("b", {"port": "Mull"}, "05:20")]
MONDAY, TUESDAY = datetime(2024, 5, 6, 9, tzinfo=UTC), datetime(2024, 5, 7, 9, tzinfo=UTC)
ROOT = "00000000-0000-4000-8000-000000000000"


def iso(time):
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z")


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def around(*middle):
    return [said("user", QUESTION), *middle, said("assistant", ANSWER), said("user", THANKS)]


USES = [{"type": "tool_use", "id": key, "name": "tides", "input": args} for key, args, _ in TIDES]
RESULTS = [{"type": "tool_result", "tool_use_id": key, "content": [text(tide)]} for key, _, tide in TIDES]
FUNCTIONS = [{"name": "tides", "arguments": args} for _, args, _ in TIDES]

OPENAI = around(
    said(
        "assistant",
        INTENT,
        tool_calls=[
            {"id": key, "type": "function", "function": {"name": "tides", "arguments": json.dumps(args)}}
            for key, args, _ in TIDES
        ],
    ),
    *(said("tool", tide, tool_call_id=key) for key, _, tide in TIDES),
)
OLLAMA = around(
    said("assistant", INTENT, tool_calls=[{"function": function} for function in FUNCTIONS]),
    *(said("tool", tide, tool_name="tides") for *_, tide in TIDES),
)
ANTHROPIC = around(said("assistant", [text(INTENT), *USES]), said("user", RESULTS))
RESPONSES = [
    said("user", [text(QUESTION, "input_text")], type="message"),
    {"type": "reasoning", "id": "rs_1", "summary": [text(THOUGHT, "summary_text")]},
    said("assistant", [text(INTENT, "output_text")], type="message"),
    *({"type": "function_call", "call_id": key, "name": "tides", "arguments": json.dumps(a)} for key, a, _ in TIDES),
    *({"type": "function_call_output", "call_id": key, "output": tide} for key, _, tide in TIDES),
    said("assistant", [text(ANSWER, "output_text")], type="message"),
    said("user", THANKS),
]
SHAREGPT = [
    {"from": speaker, "value": value}
    for speaker, value in [
        ("human", QUESTION),
        ("gpt", INTENT),
        ("function_call", json.dumps(FUNCTIONS)),
        *(("observation", tide) for *_, tide in TIDES),
        ("gpt", ANSWER),
        ("human", THANKS),
    ]
]
GEMINI = [
    types.Content(role=role, parts=parts)
    for role, parts in [
        ("user", [types.Part(text=QUESTION)]),
        (
            "model",
            [
                types.Part(text=THOUGHT, thought=True),
                types.Part(text=INTENT),
                *(types.Part.from_function_call(name="tides", args=args) for _, args, _ in TIDES),
            ],
        ),
        ("user", [types.Part.from_function_response(name="tides", response={"result": tide}) for *_, tide in TIDES]),
        ("model", [types.Part(text=ANSWER)]),
        ("user", [types.Part(text=THANKS)]),
    ]
]
LANGCHAIN = [
    HumanMessage(QUESTION, id="1"),
    AIMessage(INTENT, id="2", tool_calls=[{"id": key, "name": "tides", "args": args} for key, args, _ in TIDES]),
    *(ToolMessage(tide, id=key, tool_call_id=key) for key, _, tide in TIDES),
    AIMessage(ANSWER, id="3"),
    HumanMessage(THANKS, id="4"),
]
LLAMA_INDEX = [
    message.model_dump(mode="json")
    for message in [
        ChatMessage(role="user", content=QUESTION),
        ChatMessage(
            role="assistant",
            blocks=[
                TextBlock(text=INTENT),
                *(ToolCallBlock(tool_call_id=key, tool_name="tides", tool_kwargs=args) for key, args, _ in TIDES),
            ],
        ),
        *(ChatMessage(role="tool", content=tide, additional_kwargs={"tool_call_id": key}) for key, _, tide in TIDES),
        ChatMessage(role="assistant", content=ANSWER),
        ChatMessage(role="user", content=THANKS),
    ]
]
STORE = {"store": {"ana": LLAMA_INDEX}, "class_name": "SimpleChatStore"}


def node(role, content, time=MONDAY, name=None, **more):
    content = {"content_type": "text", "parts": [content]} if isinstance(content, str) else content
    return {"author": {"role": role, "name": name}, "content": content, "create_time": time.timestamp(), **more}


def chatgpt(*messages):
    """Its nodes are out of order, as in real exports."""
    nodes = {f"n{at}": {"parent": f"n{at - 1}" if at else None, "message": m} for at, m in enumerate([None, *messages])}
    return {"title": "Tides", "mapping": dict(reversed(nodes.items())), "current_node": f"n{len(messages)}"}


CHATGPT = chatgpt(
    node("system", ""),
    node("user", QUESTION),
    node("assistant", {"content_type": "thoughts", "thoughts": [{"summary": "Ports", "content": THOUGHT}]}),
    node("assistant", {"content_type": "reasoning_recap", "content": "Thought for 2s"}),
    node("assistant", INTENT, recipient="all"),
    *(
        message
        for _, args, tide in TIDES
        for message in (
            node("assistant", {"content_type": "code", "text": json.dumps(args)}, recipient="tides"),
            node("tool", {"content_type": "execution_output", "text": tide}, name="tides"),
        )
    ),
    node("assistant", ANSWER, recipient="all"),
    node("user", THANKS, TUESDAY),
)


def claude_message(uuid, parent, sender, content, time=MONDAY, **more):
    stamps = {"uuid": uuid, "parent_message_uuid": parent, "created_at": iso(time)}
    return {"sender": sender, "text": "As the app shows it", "content": content, **stamps, **more}


CLAUDE = {
    "name": "Tides",
    "chat_messages": [
        claude_message("1", ROOT, "human", [text(QUESTION)]),
        claude_message(
            "2",
            "1",
            "assistant",
            [
                {"type": "thinking", "thinking": THOUGHT},
                text(INTENT),
                *(use | {"id": None} for use in USES),
                *(result | {"tool_use_id": None, "name": "tides"} for result in RESULTS),
                text(ANSWER),
            ],
        ),
        claude_message("3", "2", "human", [text(THANKS)], TUESDAY),
    ],
}


def logged(uuid, parent, role, content, time=MONDAY, reply=None, **more):
    message = said(role, content) | ({"id": reply, "type": "message"} if reply else {})
    return {"type": role, "uuid": uuid, "parentUuid": parent, "timestamp": iso(time), "message": message, **more}


CLAUDE_CODE = [
    {"type": "file-history-snapshot", "messageId": "1", "snapshot": {}},
    logged("1", None, "user", QUESTION),
    logged("2", "1", "assistant", [text(INTENT)], reply="m1"),
    logged("3", "2", "assistant", USES[:1], reply="m1"),
    logged("4", "3", "user", RESULTS[:1]),
    logged("5", "3", "assistant", USES[1:], reply="m1"),
    logged("6", "5", "user", RESULTS[1:]),
    logged("7", "6", "assistant", [text(ANSWER)], reply="m2"),
    logged("8", "7", "user", THANKS, TUESDAY),
]


def rolled(kind, payload, time=MONDAY):
    return {"timestamp": iso(time), "type": kind, "payload": payload}


CODEX = [
    rolled("session_meta", {"id": "s", "cwd": "/ferry"}),
    rolled("event_msg", {"type": "user_message", "message": QUESTION}),
    *(rolled("response_item", item) for item in RESPONSES[:-1]),
    rolled("response_item", RESPONSES[-1], TUESDAY),
]


def recorded(key, kind, content, time=MONDAY, **more):
    return {"id": key, "timestamp": iso(time), "type": kind, "content": content, **more}


SESSION = {"sessionId": "s", "projectHash": "p"}
ANSWERS = [{"functionResponse": {"id": key, "name": "tides", "response": {"output": tide}}} for key, _, tide in TIDES]
GEMINI_CLI = [
    recorded("1", "user", [{"text": QUESTION}]),
    recorded(
        "2",
        "gemini",
        INTENT,
        thoughts=[{"subject": "Ports", "description": THOUGHT}],
        toolCalls=[{"id": key, "name": "tides", "args": args, "result": ANSWERS} for key, args, _ in TIDES],
    ),
    recorded("3", "user", ANSWERS),
    recorded("4", "gemini", ANSWER),
    recorded("5", "user", THANKS, TUESDAY),
]


def step(role, *parts, time=MONDAY):
    return {"info": {"role": role, "time": {"created": int(time.timestamp() * 1000)}}, "parts": list(parts)}


OPENCODE = [
    step("user", text(QUESTION)),
    step(
        "assistant",
        {"type": "step-start"},
        text(THOUGHT, "reasoning"),
        text(INTENT),
        *({"type": "tool", "callID": k, "tool": "tides", "state": {"input": a, "output": t}} for k, a, t in TIDES),
    ),
    step("assistant", text(ANSWER)),
    step("user", text(THANKS), time=TUESDAY),
]


def pi_record(key, parent, role, content, time=MONDAY, **more):
    stamps = {"id": key, "parentId": parent, "timestamp": iso(time)}
    return {"type": "message", **stamps, "message": said(role, content, **more)}


PI_CALLS = [{"type": "toolCall", "id": key, "name": "tides", "arguments": args} for key, args, _ in TIDES]
PI = [
    {"type": "session", "version": 3, "id": "s", "cwd": "/ferry"},
    pi_record("1", None, "user", QUESTION),
    pi_record("2", "1", "assistant", [{"type": "thinking", "thinking": THOUGHT}, text(INTENT), *PI_CALLS]),
    pi_record("3", "2", "toolResult", [text("04:10")], toolCallId="a", toolName="tides"),
    pi_record("4", "3", "toolResult", [text("05:20")], toolCallId="b", toolName="tides"),
    {"type": "model_change", "id": "5", "parentId": "4", "modelId": "gpt-4o"},
    pi_record("6", "5", "assistant", [text(ANSWER)]),
    pi_record("7", "6", "user", THANKS, TUESDAY),
]

# Each file as a list of its lines.
UNDATED = {
    "openai": [{"model": "any", "messages": OPENAI}],
    "openai batch": [{"custom_id": "1", "body": {"messages": OPENAI}}],
    "ollama": [OLLAMA],
    "responses": [{"input": RESPONSES}],
    "anthropic": [{"max_tokens": 100, "messages": ANTHROPIC}],
    "gemini": [{"contents": [content.model_dump(mode="json", by_alias=True, exclude_none=True) for content in GEMINI]}],
    "gemini sdk": [content.model_dump(mode="json") for content in GEMINI],
    "sharegpt": [[{"id": "1", "conversations": SHAREGPT}]],
    "langchain dicts": [messages_to_dict(LANGCHAIN)],
    "langchain dumpd": [dumpd(LANGCHAIN)],
    "langgraph state": [dumpd({"messages": LANGCHAIN})],
    "langchain model_dump": [message.model_dump() for message in LANGCHAIN],
    "llamaindex": LLAMA_INDEX,
    "llamaindex store": [STORE],
    "llamaindex store, encoded twice": [json.dumps(STORE)],
    "llamaindex buffer": [{"chat_store": STORE, "chat_store_key": "ana", "token_limit": 3000}],
    "cursor": [{"role": message["role"], "message": {"content": message["content"]}} for message in ANTHROPIC],
    "codex, early": [{"id": "s", "instructions": None}, {"record_type": "state"}, *RESPONSES],
}
DATED = {
    "openai with dates": [m | {"timestamp": iso(TUESDAY if m is OPENAI[-1] else MONDAY)} for m in OPENAI],
    "chatgpt": [[CHATGPT]],
    "claude": [[CLAUDE]],
    "claude code": CLAUDE_CODE,
    "codex": CODEX,
    "gemini cli": [SESSION | {"messages": GEMINI_CLI}],
    "gemini cli log": [SESSION, GEMINI_CLI[0], recorded("2", "gemini", ""), *GEMINI_CLI[1:], {"$set": {"summary": ""}}],
    "pi": PI,
    "pi, first version": [{key: record[key] for key in record.keys() - {"id", "parentId"}} for record in PI],
    "opencode": [{"info": {"id": "s"}, "messages": OPENCODE}],
}
FILES = UNDATED | DATED


def as_lines(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
