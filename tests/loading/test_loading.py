import gzip
import io
import json
import zipfile
from datetime import date

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict
from llama_index.core.llms import ChatMessage

from mosaic import InputError, load_transcript, to_openai
from mosaic.loading import load_transcripts
from tests.display.support import ferry_chat
from tests.loading.samples import CHATGPT, CLAUDE, MONDAY, said

SAID = [("user", "Un café\u2028s'il vous plaît"), ("assistant", "Voilà")]
DICTS = [{"role": role, "content": content} for role, content in SAID]
LINES = [json.dumps(message, ensure_ascii=False) for message in DICTS]
FORMS = {
    "list": json.dumps(DICTS, indent=2),
    "request": json.dumps({"model": "any", "messages": DICTS}),
    "lines": "\n".join(LINES),
    "windows": "\ufeff" + "\r\n\r\n".join(LINES) + "\r\n",
    "gzip": gzip.compress("\n".join(LINES).encode()),
    "pandas": json.dumps([{**message, "tool_calls": float("nan"), "name": None} for message in DICTS]),
    "capitals": json.dumps([{"Role": role.upper() + " ", "Content": content} for role, content in SAID]),
    "sharegpt": json.dumps(
        [{"conversations": [{"from": "human", "value": SAID[0][1]}, {"from": "gpt", "value": "Voilà"}]}]
    ),
    "langchain": json.dumps(messages_to_dict([HumanMessage(SAID[0][1]), AIMessage("Voilà")])),
    "llamaindex": "\n".join(ChatMessage(role=role, content=content).model_dump_json() for role, content in SAID),
}
FAULTS = {
    "no messages": b" \n",
    "line 2, column 1.*found 'oops'": LINES[0].encode() + b"\noops",
    "the end of the file": b'[{"role": "user"',
    "Save it as UTF-8": json.dumps(DICTS).encode("utf-16"),
    "Message 2 of 2: Unknown role 'narrator'": json.dumps([DICTS[0], {"role": "narrator", "content": ""}]).encode(),
    r"needs a 'role' and a 'content'.*\['role', 'words'\]": b'{"role": "user", "words": ["hi"]}',
    "Expected an object": b'["hello"]',
    "chat=, from 0 to 1": json.dumps([DICTS, DICTS]).encode(),
    "mixes whole chats": json.dumps([DICTS, DICTS[0]]).encode(),
    "block that cannot be read.*'words'": b'{"role": "user", "content": [{"type": "text", "words": "hi"}]}',
    "no messages, only items of type 'ping'": b'{"type": "ping"}',
    "not JSON, nor a CSV file.*'Dear Ana,'": b"Dear Ana,\nthe ferry is late.",
    "function_call must be JSON": b'{"from": "function_call", "value": "tides(Oban)"}',
    "Claude export. Its 'chat_messages' must be a list": b'{"chat_messages": "none"}',
    "Read as a snapshot": b'{"turnCount": "many", "messages": []}',
    "zip cannot be read.*Download it again": b"PK\x03\x04",
    "gzip file is damaged": gzip.compress(b"[]")[:-9],
    "nested too deeply": b"[" * 100_000,
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_chat(load, form):
    assert [(message.role, message.content) for message in load(FORMS[form]).all_messages()] == SAID


@pytest.mark.parametrize("cause", FAULTS)
def test_a_file_that_cannot_be_read_says_why(load, cause):
    with pytest.raises(InputError, match=f"chat.json: .*{cause}"):
        load(FAULTS[cause])


def test_a_missing_file_says_so(tmp_path):
    with pytest.raises(InputError, match="Check the path"):
        load_transcript(tmp_path / "absent.json")


def test_a_turn_starts_when_the_user_speaks_again(load):
    roles = ["user", "user", "assistant", "system", "user", "assistant"]
    ctx = load(json.dumps({"system": "Be brief.", "messages": [{"role": role, "content": "x"} for role in roles]}))
    assert [(m.role, m.turn) for m in ctx.all_messages()] == list(
        zip(["system", *roles], [0, 0, 0, 0, 0, 1, 1], strict=True)
    )


def test_tool_calls_are_kept_and_other_keys_are_not_sent(load):
    call = {"id": "c", "type": "function", "function": {"name": "tides", "arguments": '{"port": "Oban"}'}}
    exchange = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "4", "tool_call_id": "c"},
    ]
    messages = load(json.dumps([{**message, "date": "May"} for message in exchange])).all_messages()
    assert (to_openai(messages), messages[0].metadata) == (exchange, {"date": "May"})
    theirs = [
        AIMessage("", tool_calls=[{"id": "c", "name": "tides", "args": {"port": "Oban"}}]),
        ToolMessage("4", tool_call_id="c"),
    ]
    asked, answered = load(json.dumps(messages_to_dict(theirs))).all_messages()
    assert (asked.tool_calls, answered.tool_call_id) == (messages[0].tool_calls, "c")


def test_chat_picks_one_of_several(load):
    several = "\n".join(json.dumps({"messages": [message]}) for message in DICTS)
    assert to_openai(load(several, chat=1).all_messages()) == DICTS[1:]


def test_a_snapshot_loads_whole(load):
    snapshot = ferry_chat(1).snapshot()
    assert load(json.dumps(snapshot)).snapshot() == snapshot


def test_every_chat_of_a_file_loads(tmp_path):
    (tmp_path / "chats.json").write_text(json.dumps([DICTS, DICTS[:1]]))
    assert [to_openai(ctx.all_messages()) for ctx in load_transcripts(tmp_path / "chats.json")] == [DICTS, DICTS[:1]]


def test_chats_may_be_listed_in_an_object(read):
    assert read([{"conversations": [{"messages": DICTS[:1]}, {"messages": DICTS}]}], chat=1) == SAID


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, json.dumps(content))
    return data.getvalue()


def test_an_exports_zip_loads_with_all_its_parts(save):
    parts = {
        "export/conversations-001.json": [CHATGPT | {"title": "Second"}],
        "export/conversations-000.json": [CLAUDE],
    }
    contexts = load_transcripts(save(zipped(parts | {"user.json": {}, "__MACOSX/._conversations.json": 0})))
    assert [ctx.all_messages()[0].metadata["title"] for ctx in contexts] == ["Tides", "Second"]
    with pytest.raises(InputError, match=r"no conversations\.json, only \['user\.json'\]"):
        load_transcripts(save(zipped({"user.json": {}})))


@pytest.mark.parametrize(
    "block", [{"type": "text", "value": "Hi"}, {"type": "text", "text": {"value": "Hi"}}, {"text": "Hi"}, "Hi"]
)
def test_text_is_found_in_any_spelling_of_a_block(read, block):
    assert read([said("user", [block]), said("user", None, text="Hi")]) == [("user", "Hi")] * 2


def test_a_block_of_an_unknown_type_is_kept_and_named(load, caplog):
    block = {"type": "markdown", "source": "Hi"}
    assert load([said("user", [block])]).all_messages()[0].blocks == (block,)
    assert "blocks of type 'markdown'" in caplog.text


SECONDS = int(MONDAY.timestamp())


@pytest.mark.parametrize(
    "written",
    [
        *(SECONDS, SECONDS + 0.5, str(SECONDS), SECONDS * 1000, SECONDS * 10**9, 20240506),
        *("2024-05-06", " 2024-05-06 23:30:00-08:00", "2024/05/06 (Mon) 09:00", "1:56 pm on 6 May, 2024"),
        *("Mon, 06 May 2024 09:00:00 GMT", "May 6, 2024 9:00 PST", "Mon May 06 2024 11:00:00 GMT+0200 (Oslo)"),
    ],
)
def test_a_date_is_read_however_it_is_written(load, written):
    [message] = load([said("user", "Hi", createdAt=written)]).all_messages()
    assert (message.day, message.timestamp.tzinfo is None) == (date(2024, 5, 6), False)


@pytest.mark.parametrize("written", ["05/06/2024", "6 May", "May 2024", "09:00", "13/05/24", 12, 45418, "soon", [1]])
def test_an_uncertain_date_is_named_and_not_guessed(load, caplog, written):
    messages = load([said("user", "Hi", date=written)] * 2).all_messages()
    assert (messages[0].day, messages[0].metadata) == (None, {"date": written})
    assert f"dates like {written!r}, which name no certain day, as YYYY-MM-DD would (2)" in caplog.text


def test_a_chats_date_is_that_of_its_undated_messages(load):
    chat = {"date": "2024-05-06", "messages": [said("user", "Hi"), said("user", "Ho", date="2024-05-07")]}
    assert [message.day.day for message in load([chat]).all_messages()] == [6, 7]


def test_a_message_is_recalled_under_its_own_date(load):
    told = [said(role, "My locker code is 7731.", timestamp="2023-03-14T10:00:00Z") for role in ("user", "assistant")]
    talk = [said(role, f"Some talk of ferries, part {n}. " * 8) for n in range(40) for role in ("user", "assistant")]
    prompt = load([*told, *talk, said("user", "What is my locker code?")]).compile(limit=1000)
    assert "2023-03-14" in (sent := "".join(message.content for message in prompt.messages))
    assert "7731" in sent


@pytest.mark.parametrize("indent", [None, 2])
def test_a_log_that_is_cut_anywhere_in_its_last_record_loads_with_a_warning(read, caplog, indent):
    whole, last = (json.dumps(message, ensure_ascii=False, indent=indent).encode() for message in DICTS)
    for end in range(1, len(last)):
        caplog.clear()
        assert read(whole + b"\n" + last[:end]) == SAID[:1]
        assert "the last record, which is cut off in line" in caplog.text


def test_a_record_that_is_cut_before_the_end_is_refused(load):
    with pytest.raises(InputError, match="not valid JSON at line"):
        load("\n".join([LINES[0], LINES[1][:-1], LINES[0], LINES[1]]))
