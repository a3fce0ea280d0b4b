"""CSV files and DataFrames, as support desks export them and spreadsheets save them."""

import csv
import io

import pandas as pd
import pytest

from mosaic import InputError, load_transcript
from mosaic.loading import load_transcripts

HEADER = ["conversation_id", "sender", "text", "created_at"]
ROWS = [
    ["7", "customer", 'My café order, "large",\nis late', "2024-05-06 09:00:00"],
    ["8", "customer", "007", "2024-05-06 09:01:00"],
    ["7", "agent", "Sorry; it comes at ten.", "2024-05-06 09:02:00"],
]
CHATS = [[("user", ROWS[0][2]), ("assistant", ROWS[2][2])], [("user", "007")]]


def written(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


def said_in(chats):
    return [[(message.role, message.content) for message in chat.all_messages()] for chat in chats]


FORMS = {
    "plain": written([HEADER, *ROWS]),
    "semicolons": "sep=;\n" + written([HEADER, *ROWS], delimiter=";"),
    "spaces": written([HEADER, *ROWS], quoting=csv.QUOTE_ALL).replace('","2', '", "2').replace('","c', '", "c'),
    "tabs": written([HEADER, *ROWS], delimiter="\t"),
    "all quoted, with a mark": "\ufeff" + written([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "a title and empty rows": written([["Support chats"], [], HEADER, ["", "", "", ""], *ROWS, []]),
    "names as people write them": written([["Conversation ID ", "Sender", "TEXT", "Created at"], *ROWS]),
    "newest first": written([HEADER, *reversed(ROWS)]),
    "two files joined": written([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "windows line ends in a cell": written([HEADER, *ROWS], lineterminator="\n").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_chats(save, form):
    chats = load_transcripts(save(FORMS[form]))
    assert said_in(chats) == CHATS
    assert [message.timestamp.minute for message in chats[0].all_messages()] == [0, 2]


def test_a_data_frame_loads_with_its_dates_and_its_index():
    frame = pd.DataFrame(ROWS, columns=HEADER).astype({"created_at": "datetime64[ns]"}).assign(rating=[None, None, 5])
    assert said_in(load_transcripts(frame)) == CHATS
    reply = load_transcript(frame.set_index("conversation_id"), chat=0).all_messages()[1]
    assert (reply.timestamp.isoformat(), reply.metadata["rating"]) == ("2024-05-06T09:02:00+00:00", 5)


def test_columns_and_speakers_can_be_named(save):
    rows = [["Fall", "Eingehend", "Inhalt"], [1, True, "Hallo"], [1, False, "Guten Tag"]]
    names = {"columns": {"chat": "Fall", "role": "Eingehend", "content": "Inhalt"}}
    frame = pd.DataFrame(rows[1:], columns=rows[0])
    for source in (written(rows), frame.to_json(orient="records", lines=True), None):
        chats = load_transcripts(save(source) if source else frame, **names, roles={True: "user", False: "assistant"})
        assert said_in(chats) == [[("user", "Hallo"), ("assistant", "Guten Tag")]]


def test_a_row_may_hold_a_question_and_its_answer(read):
    assert read("q,a\nWhen?,At ten.\nThanks,\n", columns={"user": "q", "assistant": "a"}) == [
        ("user", "When?"),
        ("assistant", "At ten."),
        ("user", "Thanks"),
    ]


def test_calls_and_long_results_are_read(load):
    calls = '[{"id": "c", "name": "tides", "args": {}}]'
    rows = [
        ["role", "content", "tool_calls", "tool_call_id"],
        ["assistant", "", calls],
        ["tool", "4" * 200_000, "", "c"],
    ]
    asked, answered = load(written(rows)).all_messages()
    assert (asked.tool_calls[0].id, answered.tool_call_id, len(answered.content)) == ("c", "c", 200_000)


def test_an_id_that_may_name_the_chat_is_not_passed_over_in_silence(load, caplog):
    load("case_id,role,text\n1,user,Hi\n2,user,Ho\n")
    assert "which chat each row is in" in caplog.text


FAULTS = {
    r"Line 3: The speaker 'Ana' has no known role.*roles=\{'Ana'": "role,text\nuser,Hi\nAna,Ho\n",
    "line 2 is not valid CSV.*3 cells": "role,text\nuser,Hi, there\n",
    "line 2 is not valid CSV.*end of data": 'role,text\nuser,"Hi\nuser,Ho\n',
    r"\['text', 'body'\] could be the content": "role,text,body\nuser,Hi,Ho\n",
    r"\['text', 'text'\] could be the content": "role,text,text\nuser,Hi,Ho\n",
    "Line 3: Its 'chat' is empty": "chat,role,text\n1,user,Hi\n,user,Ho\n",
    "columns for role and content.*'who,what'.*columns=": "who,what\nuser,Hi\n",
    "no messages": "role,text\n",
    "Save it as UTF-8": "role,text\nuser,café".encode("cp1252"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_table_that_cannot_be_read_says_why(load, cause):
    with pytest.raises(InputError, match=cause):
        load(FAULTS[cause])


def test_a_named_column_must_be_there():
    with pytest.raises(InputError, match="the DataFrame: It has no column for the chat"):
        load_transcripts(pd.DataFrame(ROWS, columns=HEADER), columns={"chat": "case"})
