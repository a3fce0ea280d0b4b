"""A model of either framework writes, answers and judges probes, through its real client."""

import json
import re

import pytest
from langchain_openai import ChatOpenAI
from llama_index.llms.openai import OpenAI

from benchmarks import answers
from mosaic import InputError, Message
from mosaic.lab import evaluate, write_probes
from tests.lab.chats import FACTS, chat_of, talk
from tests.support.provider import Provider, Reply

CLIENTS = {
    "langchain": lambda url: ChatOpenAI(model="gpt-4o", base_url=url, api_key="none", max_retries=0),
    "llama_index": lambda url: OpenAI(model="gpt-4o", api_base=url, api_key="none", max_retries=0),
}


def lockers(count=8):
    said = [(f"The code of locker L{n} is {7000 + n}, please note that down for me.", "Noted.") for n in range(count)]
    return [Message(role, text) for pair in said for role, text in zip(("user", "assistant"), pair, strict=True)]


def model(messages):
    """Knows only lockers, and never gets L3 right."""
    question = messages[-1]["content"]
    if question.startswith("The JSON below"):
        material = json.loads(question.partition("\n")[2])
        if "expected" in material:
            return "Yes." if material["expected"] in material["answer"] else "No."
        if not (fact := re.search(r"(L\d) is (\d+)", material["passage"])):
            return "{}"
        probe = {"question": f"Which code opens locker {fact[1]}?", "answer": int(fact[2]), "quote": fact[0]}
        return f"Here it is:\n```json\n{json.dumps(probe)}\n```"
    locker = re.findall(r"L\d", question)[-1]
    found = re.search(rf"{locker} is (\d+)", str(messages))
    return found[1] if found and locker != "L3" else "I do not know."


def respond(request):
    return Reply(model(request.body["messages"]))


@pytest.mark.parametrize("client", CLIENTS)
def test_with_no_probes_a_model_writes_answers_and_judges_them(client):
    chat = chat_of([*lockers(), *talk(12)[4:]])
    with Provider(respond=respond) as provider:
        result = evaluate(chat, limits=[500], target=0.6, answerer=CLIENTS[client](provider.openai_url), progress=False)
    asked = {outcome["question"] for outcome in result.outcomes}
    assert asked == {f"Which code opens locker L{n}?" for n in range(8) if n != 3}
    assert [row["correct"] for row in (result.today, *result.rows)] == [1, 1, 0]
    assert (result.best, provider.refusals) == (result.rows[0], [])


def test_ones_own_probes_are_all_counted_beside_the_whole_chat():
    chat = chat_of(lockers(4))
    result = evaluate(chat, write_probes(chat, model, progress=False), limits=[500], answerer=model, progress=False)
    assert "With the whole chat, 75% (30–95.4%) of the answers are correct." in str(result)


@pytest.mark.parametrize("client", CLIENTS)
def test_a_whole_chat_that_is_too_long_for_the_model_is_reported(client):
    with Provider(limit=700, script=["KX-4471"] * 2) as provider:
        answerer = CLIENTS[client](provider.openai_url)
        result = evaluate(chat_of(talk(20)), list(FACTS.items())[:1], limits=[500], answerer=answerer, progress=False)
    assert (result.rows[0]["correct"], result.today.get("correct")) == (1, None)
    assert re.search("failed on a whole chat.*maximum context length", str(result))


@pytest.mark.parametrize(
    "reply",
    [
        "I cannot.",
        '{"question": "Which code?"}',
        '{"question": "Which code?", "answer": "1234", "quote": "is 1234"}',
        '{"question": "Is the code of locker L0 7000?", "answer": "Yes", "quote": "7000"}',
        '{"question": "Which code?", "answer": "7000", "quote": []}',
    ],
)
def test_a_probe_that_is_broken_made_up_or_given_away_is_not_kept(reply):
    with pytest.raises(InputError, match="no usable probe"):
        write_probes(chat_of(lockers(1)), lambda messages: reply, progress=False)


def test_the_same_chats_give_the_same_probes_up_to_the_count():
    chats = [chat_of(lockers(2)), chat_of(lockers())]
    probes = write_probes(chats, model, count=5, progress=False)
    assert (len(probes), probes) == (5, write_probes(chats, model, count=5, progress=False))


def test_the_benchmark_measures_answers_on_longmemevals_own_file(tmp_path, monkeypatch, capsys):
    sessions = [[{"role": m.role, "content": m.content} for m in messages] for messages in (lockers(), talk(20)[4:])]
    question = {
        "question_id": "1",
        "question_type": "single-session-user",
        "question": "Which code opens locker L1?",
        "answer": 7001,
        "question_date": "2023/05/30 (Tue) 23:40",
        "haystack_dates": ["2023/05/20 (Sat) 02:21", "2023/05/21 (Sun) 09:00"],
        "haystack_sessions": sessions,
    }
    (tmp_path / "longmemeval_s.json").write_text(json.dumps([question]))
    with Provider(respond=respond) as provider:
        monkeypatch.setenv("OPENAI_API_BASE", provider.openai_url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        answers.main([str(tmp_path / "longmemeval_s.json"), "--model", "openai:gpt-4o", "--limits", "600"])
    scores = re.findall(r"\| (Mosaic|`trim_messages`|The whole chat) \|.*?\| (\d+)%", capsys.readouterr().out)
    assert scores == [("Mosaic", "100"), ("`trim_messages`", "0"), ("The whole chat", "100")]
    assert "2023-05-20" in str(provider.requests[-2].body)
