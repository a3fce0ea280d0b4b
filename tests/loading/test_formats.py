"""Every format gives the same chat, and what is particular to each is read or named."""

import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, messages_to_dict
from langchain_core.prompt_values import ChatPromptValue

from mosaic import InputError, to_openai
from mosaic.loading import load_transcripts
from tests.loading import samples
from tests.loading.samples import (
    ANSWER,
    DATED,
    FILES,
    INTENT,
    MONDAY,
    QUESTION,
    ROOT,
    SESSION,
    THANKS,
    TIDES,
    TUESDAY,
    chatgpt,
    claude_message,
    logged,
    node,
    pi_record,
    recorded,
    rolled,
    said,
    text,
)

REWOUND = "edited, regenerated or rewound away"
PICTURE = "data:image/png;base64,iVBORw0KGgo="


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_chat(load, caplog, name):
    ctx = load(FILES[name])
    messages = ctx.all_messages()
    spoken = [(m.role, m.content, m.turn) for m in messages if m.role != "tool" and m.content]
    assert spoken == [("user", QUESTION, 0), ("assistant", INTENT, 0), ("assistant", ANSWER, 0), ("user", THANKS, 1)]
    results = {m.tool_call_id: m.content for m in messages if m.role == "tool"}
    calls = [(call.name, json.loads(call.arguments), results[call.id]) for m in messages for call in m.tool_calls]
    assert calls == [("tides", args, tide) for _, args, tide in TIDES]
    assert len(messages) == 6 + (name == "chatgpt")  # it makes one call at a time
    sent = ctx.compile(limit=2000).messages  # a note of the date may stand before the question
    assert all(one.content.endswith(stored.content) for one, stored in zip(sent, messages, strict=True))
    assert caplog.text == ""


@pytest.mark.parametrize("name", FILES)
def test_messages_have_the_files_dates_or_none(load, name):
    *earlier, last = load(FILES[name]).all_messages()
    if name in DATED:
        assert ({m.timestamp for m in earlier}, last.timestamp) == ({MONDAY}, TUESDAY)
    else:
        assert {m.day for m in [*earlier, last]} == {None}


@pytest.mark.parametrize("name", ["responses", "gemini", "chatgpt", "claude", "codex", "gemini cli", "opencode", "pi"])
def test_reasoning_that_no_provider_takes_back_is_metadata(load, name):
    assert load(FILES[name]).all_messages()[1].metadata["reasoning"] == samples.THOUGHT


def test_sealed_reasoning_stays_with_its_reply(load):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "abc"}
    assert load([said("assistant", [thinking, *samples.USES])]).all_messages()[0].blocks == (thinking,)
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": "abc"}
    [reply] = load([sealed | {"id": "rs_1"}, said("assistant", "Yes.")]).all_messages()
    assert reply.blocks == (sealed, text("Yes."))
    part = {"functionCall": {"name": "tides"}, "thoughtSignature": "abc"}
    [reply] = to_openai(load([{"role": "model", "parts": [part]}]).all_messages())
    assert reply["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "abc"}}


@pytest.mark.parametrize(
    "system",
    [{"system": [text("Be brief.")]}, {"instructions": "Be brief."}, {"systemInstruction": {"parts": ["Be brief."]}}],
)
def test_a_requests_system_text_comes_first(read, system):
    assert read([system | {"contents": [{"parts": [{"text": "Hi"}]}]}]) == [("system", "Be brief."), ("user", "Hi")]


def test_results_without_ids_find_their_tools_calls(load):
    calls = [{"functionCall": {"name": name}} for name in ("tides", "winds")]
    answers = [{"functionResponse": {"name": name, "response": {name: 4}}} for name in ("winds", "tides")]
    reply, *results = load([{"role": "model", "parts": calls}, {"role": "user", "parts": answers}]).all_messages()
    names = {call.id: call.name for call in reply.tool_calls}
    assert {names[m.tool_call_id]: m.content for m in results} == {"tides": '{"tides": 4}', "winds": '{"winds": 4}'}


def test_a_late_result_goes_to_its_call_and_one_without_a_call_is_named(read, caplog):
    late = [said("assistant", samples.USES[:1]), said("user", "Hurry."), said("user", samples.RESULTS)]
    assert read(late) == [("assistant", ""), ("tool", "04:10"), ("user", "Hurry."), ("tool", "05:20")]
    assert "cannot be sent without one (1)" in caplog.text


def test_openais_older_function_messages(load):
    asked = said("assistant", None, function_call={"name": "tides", "arguments": "{}"})
    reply, result = load([asked, said("function", "4", name="tides")]).all_messages()
    assert (reply.tool_calls[0].id, result.role, result.content) == (result.tool_call_id, "tool", "4")


def test_responses_tools_of_every_kind(load, caplog):
    items = [
        {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "*** Begin"},
        {"type": "custom_tool_call_output", "call_id": "c", "output": "Done"},
        {"type": "file_search_call", "id": "f", "queries": ["tides"], "results": [{"text": "04:10"}]},
        {"type": "compaction", "encrypted_content": "abc"},
    ]
    patch, done, search, found = to_openai(load(items).all_messages())
    assert (patch["tool_calls"][0]["custom"], done["content"]) == ({"name": "patch", "input": "*** Begin"}, "Done")
    assert search["tool_calls"][0]["function"] == {"name": "file_search", "arguments": '{"queries": ["tides"]}'}
    assert found == said("tool", '[{"text": "04:10"}]', tool_call_id="f")
    assert "items of type 'compaction' (1)" in caplog.text


def test_langchains_rarer_forms(load, read):
    assert read([dumpd(ChatPromptValue(messages=[HumanMessage("Hi")]))]) == [("user", "Hi")]
    assert read(messages_to_dict([AIMessageChunk("Hi")])) == [("assistant", "Hi")]
    untyped = {"lc": 1, "type": "constructor", "id": ["langchain_core", "AIMessage"], "kwargs": {"content": "Hi"}}
    assert read([untyped]) == [("assistant", "Hi")]
    invalid = AIMessage("", invalid_tool_calls=[{"id": "c", "name": "tides", "args": "{oops", "error": None}])
    assert load([dumpd(invalid)]).all_messages()[0].tool_calls[0].arguments == "{oops"


def test_each_key_of_a_chat_store_is_a_chat(save):
    store = {"store": {"ana": [said("user", "Hi")], "ben": [], "cy": [said("user", "Ho")]}}
    assert [[m.content for m in ctx.all_messages()] for ctx in load_transcripts(save([store]))] == [["Hi"], [], ["Ho"]]


ASKED = [said("user", "Which?")]


@pytest.mark.parametrize(
    "chosen",
    ["This.", {"from": "gpt", "value": "This."}, [said("assistant", "This.")], [*ASKED, said("assistant", "This.")]],
)
def test_the_chosen_reply_ends_the_chat_and_the_rest_is_named(read, caplog, chosen):
    chat = {"id": "7", "conversations": ASKED, "chosen": chosen, "rejected": "That one.", "tools": [{"name": "t"}]}
    assert read([chat]) == [("user", "Which?"), ("assistant", "This.")]
    assert caplog.messages[0].endswith("chat.json: the chat's 'rejected' (1); the chat's 'tools' (1).")


def test_images_beside_a_chat_go_to_their_marks(load, caplog):
    messages = [said("user", "Hi"), said("user", "<image> And this?"), said("user", "<image>")]
    plain, shown, absent = load([{"messages": messages, "images": [PICTURE, "pier.jpg"]}]).all_messages()
    assert (plain.blocks, shown.blocks[1]["image_url"]["url"]) == ((), PICTURE)
    assert absent.content == "<image>\n[Attachment omitted: pier.jpg]"
    assert "attachments kept elsewhere (1)" in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        {"messages": [said("user", "See")], "images": [PICTURE]},
        said("user", "See", images=["iVBORw0KGgo="]),
        said("user", ["See", {"type": "image", "value": PICTURE}]),
        {"parts": ["See", {"inlineData": {"mimeType": "image/png", "data": "iVBORw0KGgo="}}]},
    ],
)
def test_an_inline_image_is_read(load, line):
    image = {"type": "image_url", "image_url": {"url": PICTURE}}
    assert to_openai(load([line]).all_messages()) == [said("user", [text("See"), image])]


def test_a_jpeg_without_a_jfif_header_is_read(load):
    (message,) = load([said("user", "See", images=["/9j/2wBDAAMC"])]).all_messages()
    assert message.blocks[1]["image_url"]["url"] == "data:image/jpeg;base64,/9j/2wBDAAMC"


@pytest.mark.parametrize("leaf", [{}, {"current_node": None}])
def test_chatgpt_gives_the_current_branch(read, caplog, leaf):
    chat = chatgpt(node("user", "Hi"), node("assistant", "Second try", TUESDAY)) | leaf
    chat["mapping"]["old"] = {"parent": "n1", "message": node("assistant", "First try")}
    assert read([chat]) == [("user", "Hi"), ("assistant", "Second try")]
    assert f"{REWOUND} (1)" in caplog.text
    assert read([chat | {"current_node": "old"}])[1] == ("assistant", "First try")


def test_chatgpts_instructions_uploads_voice_and_code(load, caplog):
    image = {"content_type": "image_asset_pointer", "asset_pointer": "sediment://file_1"}
    voice = {"content_type": "audio_transcription", "text": "Sum it."}
    files = [{"id": "file_1", "name": "pier.png"}, {"id": "file_2", "name": "fares.csv"}]
    chat = chatgpt(
        node("user", {"content_type": "user_editable_context", "user_instructions": "Be brief."}),
        node("user", {"content_type": "multimodal_text", "parts": [image, voice]}, metadata={"attachments": files}),
        node("tool", {"content_type": "tether_quote", "title": "fares.csv", "text": "1,2"}, name="file_search"),
        node("tool", "All read.", name="file_search"),
        node("assistant", "1 + 2", recipient="python"),
        node("tool", {"content_type": "hologram"}, name="python"),
    )
    messages = load([chat]).all_messages()
    assert [(m.role, m.content or [(call.name, call.arguments) for call in m.tool_calls]) for m in messages] == [
        ("system", "Be brief."),
        ("user", "[Attachment omitted: image]\nSum it.\n[Attachment omitted: fares.csv]"),
        ("assistant", [("file_search", "{}")]),
        ("tool", "fares.csv\n1,2\nAll read."),
        ("assistant", [("python", '{"input": "1 + 2"}')]),
        ("tool", []),
    ]
    assert messages[0].metadata["title"] == "Tides"
    assert "attachments kept elsewhere (2); content of type 'hologram' (1)" in caplog.text


def test_claude_gives_the_newest_branch_with_its_attachments(read, caplog):
    files = {"attachments": [{"file_name": "a.txt", "extracted_content": "Fares"}], "files": [{"file_name": "b.png"}]}
    edited = claude_message("2", ROOT, "human", [text("New")], TUESDAY, **files)
    chat = {"chat_messages": [edited, claude_message("1", ROOT, "human", [text("Old")])]}
    assert read([chat]) == [("user", "a.txt\nFares\n[Attachment omitted: b.png]\nNew")]
    assert f"{REWOUND} (1)" in caplog.text


def test_an_older_claude_export_has_only_text(read):
    chat = {"chat_messages": [{"sender": "human", "text": "Hi"}, {"sender": "assistant", "text": "Ho", "content": []}]}
    assert read([chat]) == [("user", "Hi"), ("assistant", "Ho")]


def test_claude_code_gives_the_main_chat_as_it_stands(read, caplog):
    queued = {"type": "queued_command", "prompt": "Quickly."}
    log = [
        logged("1", None, "user", "Start"),
        logged("2", "1", "assistant", "Started"),
        logged("2", "1", "assistant", "Started"),
        logged("3", "2", "user", "Go left"),
        logged("4", "3", "assistant", "Went left"),
        logged("5", "2", "user", "Go right"),
        logged("6", None, "user", "Scout ahead", isSidechain=True),
        {"type": "attachment", "uuid": "7", "parentUuid": "5", "attachment": queued},
        {"type": "system", "subtype": "compact_boundary", "uuid": "8", "parentUuid": None, "logicalParentUuid": "7"},
        logged("9", "8", "user", "So far...", isCompactSummary=True),
        logged("10", "9", "assistant", "Overloaded", isApiErrorMessage=True),
        logged("11", "10", "assistant", "Went right"),
    ]
    assert [words for _, words in read(log)] == ["Start", "Started", "Go right", "Quickly.", "Went right"]
    assert all(loss in caplog.text for loss in (f"{REWOUND} (2)", "subagents (1)", "whole (1)", "API errors (1)"))
    assert read(log[6:7]) == [("user", "Scout ahead")]
    assert read(log[9:10]) == [("user", "So far...")]


def test_codex_has_its_instructions_and_not_what_was_rolled_back(read, caplog):
    shell = "<environment_context>bash</environment_context>"
    items = [said("user", "Start"), said("user", "Go left"), said("assistant", "Went left"), said("user", shell)]
    log = [
        rolled("session_meta", {"base_instructions": {"text": "Be brief."}}),
        *(rolled("response_item", item) for item in items),
        rolled("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
        rolled("compacted", {"message": "So far..."}),
        rolled("response_item", said("user", "Go right")),
    ]
    assert read(log) == [("system", "Be brief."), ("user", "Start"), ("user", "Go right")]
    assert f"{REWOUND} (3); summaries" in caplog.text


def test_gemini_clis_changes_are_applied(read, caplog):
    log = [
        SESSION,
        *(recorded(key, "user", key) for key in "abcde"),
        {"$rewindTo": "d"},
        {"$patch": {"updates": [{"id": "a", "content": "A"}], "removeIds": ["b"], "orderIds": ["c", "a"]}},
        recorded("f", "info", "An update is ready."),
    ]
    assert read(log) == [("user", "c"), ("user", "A")]
    assert all(loss in caplog.text for loss in (f"{REWOUND} (2)", "its history (1)", "type 'info' (1)"))


def test_an_error_names_the_format_the_chat_and_the_message(save, read):
    export = [[samples.CHATGPT, chatgpt(node("user", "Hi"), node("critic", "No"))]]
    with pytest.raises(InputError, match=r"Read as a ChatGPT export\. Chat 1: Message 2 of 2: Unknown role 'critic'"):
        load_transcripts(save(export))
    assert read(export, chat=0)[0] == ("user", QUESTION)


def test_a_forked_codex_rollout_names_the_rollout_that_has_its_start(read, caplog):
    meta = {"history_base": {"thread_id": "019a-77", "end_ordinal_exclusive": 40}, "base_instructions": {"text": "Hi."}}
    assert read([rolled("session_meta", meta), rolled("response_item", said("user", "Go"))])[0] == ("system", "Hi.")
    assert "the start of this forked chat, which is in the rollout of '019a-77'" in caplog.text


@pytest.mark.parametrize(
    ("revert", "kept"), [({}, "ab\ncd"), ({"messageID": "2"}, "a"), ({"messageID": "2", "partID": "c"}, "ab")]
)
def test_what_opencode_has_undone_is_left_out(read, caplog, revert, kept):
    messages = [
        {"info": {"id": key, "role": role}, "parts": [text(letter) | {"id": letter} for letter in letters]}
        for key, role, letters in [("1", "user", "a"), ("2", "assistant", "bc"), ("3", "user", "d")]
    ]
    assert "".join(words for _, words in read([{"info": {"revert": revert}, "messages": messages}])) == kept
    assert (REWOUND in caplog.text) == bool(revert)


def tagged(name):
    return f"<{name}>It is Monday.</{name}>"


@pytest.mark.parametrize(
    ("added", "log"),
    [
        (tagged("session_context"), lambda a: [SESSION, recorded("1", "user", a), recorded("2", "user", "Go")]),
        (tagged("session_context"), lambda a: [SESSION, recorded("1", "user", f"{a}\n\nGo")]),
        (tagged("hook_context"), lambda a: [SESSION, recorded("1", "user", [{"text": "Go"}, {"text": a}])]),
        (tagged("environment_context"), lambda a: [rolled("response_item", said("user", w)) for w in (a, "Go")]),
        (tagged("system-reminder"), lambda a: [logged("1", None, "user", [a, "Go"])]),
        ("A skill.", lambda a: [logged("1", None, "user", a, isMeta=True), logged("2", "1", "user", "Go")]),
    ],
)
def test_what_an_agent_wrote_in_the_users_name_is_system_text(read, added, log):
    assert read(log(added)) == [("system", added), ("user", "Go")]


def test_a_reminder_beside_a_result_comes_after_it(read):
    reminder = tagged("system-reminder")
    log = [logged("1", None, "assistant", samples.USES[:1]), logged("2", "1", "user", [samples.RESULTS[0], reminder])]
    assert read(log) == [("assistant", ""), ("tool", "04:10"), ("system", reminder)]


def test_a_tag_that_the_user_typed_stays_the_users(read):
    assert read([rolled("response_item", said("user", tagged("task")))]) == [("user", tagged("task"))]


@pytest.mark.parametrize("copy_id", [{}, {"id": "a"}])
def test_gemini_cli_keeps_a_calls_thought_signature(load, copy_id):
    part = {"functionCall": {"name": "tides", **copy_id}, "thoughtSignature": "abc"}
    calls = [{"id": key, "name": "tides", "args": {}} for key in "ab"]
    [reply] = load([SESSION, recorded("1", "gemini", [part], toolCalls=calls)]).all_messages()
    assert [call.fields for call in reply.tool_calls] == [
        {"extra_content": {"google": {"thought_signature": "abc"}}},
        {},
    ]


def test_pi_gives_the_current_branch_with_the_users_own_commands(read, caplog):
    log = [
        pi_record("1", None, "user", "Start"),
        pi_record("2", "1", "assistant", [text("Went left")]),
        pi_record("3", "1", "bashExecution", None, command="ls", output="a.py"),
        {"type": "compaction", "id": "4", "parentId": "3", "summary": "So far..."},
        pi_record("5", "4", "assistant", [], stopReason="aborted"),
        pi_record("6", "5", "assistant", [text("Went right")]),
    ]
    assert read(log) == [("user", "Start"), ("user", "$ ls\na.py"), ("assistant", "Went right")]
    assert f"{REWOUND} (1); summaries of messages that are loaded whole (1); empty messages (1)" in caplog.text


TOOLS_ITEM = {"type": "additional_tools", "role": "developer", "tools": []}


@pytest.mark.parametrize(
    ("kind", "lines"),
    [
        ("additional_tools", [{"input": [TOOLS_ITEM, said("user", "Hi")]}]),
        ("additional_tools", [rolled("response_item", item) for item in (TOOLS_ITEM, said("user", "Hi"))]),
        ("not_yet_invented", [{"type": "not_yet_invented", "id": "x"}, said("user", "Hi")]),
        ("toolCall", [{"parts": [{"text": "Hi"}, {"toolCall": {"toolType": "GOOGLE_SEARCH_WEB"}}]}]),
        ("videoMetadata", [{"parts": [{"text": "Hi", "videoMetadata": {"fps": 1}}]}]),
        ("step-start", [{"role": "user", "parts": [{"type": "step-start"}, text("Hi")]}]),
    ],
)
def test_an_unknown_item_or_part_is_named_and_the_rest_loads(read, caplog, kind, lines):
    assert read(lines) == [("user", "Hi")]
    assert f"of type {kind!r} (1)" in caplog.text


@pytest.mark.parametrize(
    "lines",
    [
        [message for message in samples.OPENAI if message.get("tool_call_id") != "b"],
        [record for record in samples.CLAUDE_CODE if record.get("uuid") != "6"],
        samples.PI[:4],
    ],
)
def test_a_call_without_a_result_is_named(load, caplog, lines):
    load(lines)
    assert "the missing results of calls to 'tides', such as 'b' (1)" in caplog.text
