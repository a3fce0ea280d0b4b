"""Every Python block of the README and the docs runs, and prints the text block that directly follows it.

Recipes run again with providers' own clients in the place of their stand-in, and the server recipe is served.
"""

import ast
import asyncio
import gc
import inspect
import os
import re
import socket
import sys
import textwrap
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import httpx
import pytest
import uvicorn
from langchain.chat_models import init_chat_model
from langchain_core.language_models import FakeListChatModel

from benchmarks.databases import empty_database
from tests.store.conftest import POSTGRES
from tests.support.provider import Provider, Reply

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
RECIPES = ROOT / "docs" / "recipes"
MODELS = ["openai:gpt-4o", "anthropic:claude-sonnet-4-5"]
FENCE = re.compile(r"^(?P<fence> *`{3,})(?P<language>\w*)[^\n]*\n(?P<body>.*?)^(?P=fence) *$", re.DOTALL | re.MULTILINE)
LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?")
STAND_IN = re.compile(r"^llm = (.*)  # or init_chat_model.*", re.MULTILINE)


class Example(NamedTuple):
    line: int
    code: str
    output: str


def examples_in(text):
    blocks = list(FENCE.finditer(text))
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block["language"] == "python":
            adjacent = following and not text[block.end() : following.start()].strip()
            output = following["body"] if adjacent and following["language"] == "text" else ""
            line = text.count("\n", 0, block.start()) + 1
            yield Example(line, textwrap.dedent(block["body"]), textwrap.dedent(output))


def run(example, page, namespace):
    source = "\n" * example.line + example.code  # so that a traceback names the page's own line
    result = eval(compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
    if inspect.iscoroutine(result):
        asyncio.run(result)


def lines(text):
    return [line.rstrip() for line in text.rstrip().splitlines()]


def check_examples(text, page, namespace, capsys):
    for example in examples_in(text):
        run(example, page, namespace)
        printed = capsys.readouterr().out
        assert lines(printed) == lines(example.output), f"{page.name}, line {example.line}, printed:\n{printed}"


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    script = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", script)  # dataclasses and pydantic look a class's module up
    yield vars(script)
    # What a page leaves open then fails that page, and not whichever test meets the next collection.
    vars(script).clear()
    gc.collect()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_the_page_says(page, namespace, capsys):
    check_examples(page.read_text(encoding="utf-8"), page, namespace, capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    links = [(page.parent / (path or page.name), anchor) for path, anchor in LINK.findall(prose_of(page))]
    assert [target.name for target, _ in links if not target.exists()] == []
    assert [(target.name, anchor) for target, anchor in links if anchor and anchor not in anchors_of(target)] == []


def test_output_belongs_only_to_the_block_directly_before_it():
    page = "```python\na\n```\n\n```text\nA\n```\n```python\nb\n```\nProse.\n```text\nB\n```\n```sh\nc\n```\n"
    assert list(examples_in(page)) == [Example(1, "a\n", "A\n"), Example(8, "b\n", "")]


# Recipes


def swapped(page):
    """The recipe, with `swap(stand_in)` as its model."""
    text, count = STAND_IN.subn(r"llm = swap(\1)", page.read_text(encoding="utf-8"))
    assert count == 1
    return text


def client_of(provider, model):
    url = provider.openai_url if model.startswith("openai") else provider.url
    return init_chat_model(model, base_url=url, api_key="none", max_retries=0)


def as_reply(line):
    return line if isinstance(line, str) else Reply(calls=[(call["name"], call["args"]) for call in line.tool_calls])


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("name", "limit"), [("citations", 8000), ("agent", 32_000), ("multi-agent", 32_000), ("returning-user", 8000)]
)
def test_a_recipe_works_with_a_providers_client(name, limit, model, namespace, capsys):
    def swap(stand_in):
        provider.script = list(map(as_reply, stand_in.messages))
        return client_of(provider, model)

    page, namespace["swap"] = RECIPES / f"{name}.md", swap
    with Provider(limit=limit) as provider:
        check_examples(swapped(page), page, namespace, capsys)
    assert (provider.script, provider.refusals) == ([], [])


@pytest.fixture(params=["sqlite", POSTGRES])
def start_worker(request, monkeypatch):
    """Starts the server recipe with a model, and gives a client of it. All workers share one database."""
    with ExitStack() as stack:
        monkeypatch.setenv("CHATS_URL", stack.enter_context(empty_database(request.param)))
        yield lambda llm: stack.enter_context(worker(llm))


@contextmanager
def worker(llm):
    page, names = RECIPES / "server.md", {"swap": lambda _: llm}
    run(next(examples_in(swapped(page))), page, names)
    server = uvicorn.Server(uvicorn.Config(names["app"], log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx.Client(base_url=url, headers={"X-User": "ana"}, timeout=60, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("model", MODELS)
def test_the_server_remembers_each_user_across_chats_and_workers(start_worker, model):
    bob, question = {"X-User": "bob"}, {"text": "What did I name my kayak?"}
    with Provider(limit=8000, respond=lambda _: "Noted.") as provider:
        first, second = (start_worker(client_of(provider, model)) for _ in range(2))
        assert first.post("/chats/monday", json={"text": "My kayak is called Puffin."}).text == "Noted."
        second.post("/chats/friday", json=question)
        second.post("/chats/monday", json=question, headers=bob)
        assert second.post("/chats/long", json={"text": "word " * 9000}).status_code == 413
        assert first.get("/chats").json() == {
            "chats": [{"id": chat, "title": None} for chat in ("friday", "monday")],
            "cursor": None,
        }
        assert [message["text"] for message in first.get("/chats/friday").json()] == [question["text"], "Noted."]
        first.delete("/me")
        second.post("/chats/friday", json=question)
        assert second.get("/chats", headers=bob).json()["chats"] == [{"id": "monday", "title": None}]
    assert ["Puffin" in request.text for request in provider.requests] == [True, True, False, False]


def test_the_server_has_what_a_sidebar_needs(start_worker):
    client = start_worker(FakeListChatModel(responses=["One.", "Two.", "Three."]))
    for said in ("My kayak is red.", "It leaks."):
        client.post("/chats/a", json={"text": said})
    client.put("/chats/a/title", json={"text": "Boats"})
    (hit,) = client.get("/search", params={"q": "leak"}).json()
    assert client.put("/chats/a/messages/unknown", json={"text": "Lost."}).status_code == 400
    assert client.put(f"/chats/a/messages/{hit['message']}", json={"text": "It floats."}).text == "Three."
    assert [message["text"] for message in client.get("/chats/a").json()][1:] == ["One.", "It floats.", "Three."]
    (exported,) = client.get("/me").json()["chats"]
    assert (exported["title"], len(exported["versions"])) == ("Boats", 1)
    client.delete("/chats/a")
    assert client.get("/chats").json()["chats"] == client.get("/search", params={"q": "kayak"}).json() == []


def test_the_server_streams_and_keeps_a_stopped_reply(start_worker):
    story = "Once upon a time. " * 500
    client = start_worker(FakeListChatModel(responses=[story], sleep=0.01))
    with client.stream("POST", "/chats/a", json={"text": "Tell a story."}) as response:
        seen = next(response.iter_text())
    for _ in range(600):
        if stored := client.get("/chats/a").json():
            break
        time.sleep(0.05)
    question, reply = (message["text"] for message in stored)
    assert (question, reply.startswith(seen), len(reply) < len(story)) == ("Tell a story.", True, True)
