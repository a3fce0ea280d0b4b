"""A limited model stands wherever a chat model does."""

import copy
import pickle

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import HumanMessage, convert_to_messages
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from langchain_mosaic import record_requests, with_limit, with_memory
from mosaic import BudgetError, InputError, Store
from tests.contract.chats import talk
from tests.lists.test_fit import Counter
from tests.llama_index_adapter.support import prose
from tests.providers.clients import LANGCHAIN

LONG = convert_to_messages([*talk(40), "Why?"])


class Part(BaseModel):
    """A part of the pump."""

    name: str


@pytest.fixture
def llm(provider):
    provider.limit = 800
    yield LANGCHAIN["openai"](provider)
    assert provider.refusals == []


async def read_all(stream):
    return [item async for item in stream]


async def read_events(model):
    return await (await model.astream_events(LONG, version="v3")).output


CALLS = {
    "invoke": lambda model: model.invoke(LONG),
    "ainvoke": lambda model: model.ainvoke(LONG),
    "stream": lambda model: list(model.stream(LONG)),
    "astream": lambda model: read_all(model.astream(LONG)),
    "batch": lambda model: model.batch([LONG]),
    "generate": lambda model: model.generate([LONG]),
    "agenerate": lambda model: model.agenerate([LONG]),
    "events v2": lambda model: read_all(model.astream_events(LONG, version="v2")),
    "events v3": lambda model: model.stream_events(LONG, version="v3").output,
    "async events v3": read_events,
    "a copy": lambda model: model.model_copy(update={"temperature": 0}).invoke(LONG),
}


@pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
@pytest.mark.parametrize("call", CALLS)
async def test_every_way_to_call_it_fits(llm, provider, call):
    with record_requests() as sent:
        result = CALLS[call](with_limit(llm, limit=800))
        if hasattr(result, "cr_frame"):
            await result
    assert [request.question for request in provider.requests] == ["Why?"]
    assert len(sent) == 1


FORMS = {
    "tools": lambda model: model.bind_tools([Part]),
    "a schema": lambda model: model.with_structured_output(Part),
    "a schema as a tool": lambda model: model.with_structured_output(Part, method="function_calling", include_raw=True),
    "retries": lambda model: model.with_retry().with_config(tags=["a"]),
    "fallbacks": lambda model: model.with_fallbacks([model]),
    "fields": lambda model: model.configurable_fields(temperature=ConfigurableField("heat")).with_config(heat=0.5),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_limit_may_come_before_or_after_other_wrapping(llm, provider, form):
    with record_requests() as sent:
        FORMS[form](with_limit(llm, limit=800)).invoke(LONG)
        with_limit(FORMS[form](llm), limit=800).invoke(LONG)
    first, second = provider.requests
    assert first.body == second.body
    assert first.tokens <= sent[0].prompt.tokens


def test_a_model_that_the_config_chooses(llm, provider):
    chosen = with_limit(init_chat_model(base_url=provider.openai_url, api_key="none"), limit=800)
    chosen.bind_tools([Part]).invoke(LONG, {"configurable": {"model": "gpt-4o"}})
    assert [tool["name"] for tool in provider.requests[0].tools] == ["Part"]


def test_it_is_the_same_model_and_the_original_has_no_limit(llm, provider):
    model = with_limit(llm, limit=800)
    assert isinstance(model, ChatOpenAI)
    assert (model.model_name, model.profile, model.to_json()) == (llm.model_name, llm.profile, llm.to_json())
    provider.limit = None
    llm.invoke(LONG)
    with_limit(model, limit=1600).invoke(LONG)
    assert provider.requests[0].tokens > 1600 >= provider.requests[1].tokens > 800


def test_it_shares_the_models_state_and_its_copies_keep_the_limit():
    fake = FakeListChatModel(responses=["One", "Two"])
    model = with_limit(fake, limit=50)
    assert [model.invoke("Hi").text, fake.invoke("Hi").text] == ["One", "Two"]
    for other in (copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        with pytest.raises(BudgetError):
            other.invoke(prose(100))


def test_messages_that_fit_are_the_callers_own_objects_with_their_ids():
    model = with_limit(FakeListChatModel(responses=["Ok"]), limit=800)
    for run in range(2):
        messages = [HumanMessage("Hi", id=f"run-{run}")]
        with record_requests() as sent:
            model.invoke(messages)
        assert sent[0].messages[0] is messages[0]


def test_new_objects_with_new_ids_are_not_counted_again_and_a_change_in_place_is_noticed():
    counter = Counter()
    model = with_limit(FakeListChatModel(responses=["Ok"]), limit=800, counter=counter, recall=False)
    model.invoke(LONG)
    counter.seen.clear()
    messages = [message.model_copy(update={"id": str(index)}) for index, message in enumerate(LONG)]
    model.invoke(messages)
    assert not any(text.startswith(("U", "A")) for text in counter.seen)
    messages[-1].content = prose(900)
    with pytest.raises(BudgetError):
        model.invoke(messages)


def test_inside_with_memory_it_changes_neither_the_request_nor_the_record(llm, provider):
    prompt = ChatPromptTemplate([("placeholder", "{history}"), ("user", "{input}")])
    reports = []
    for model in (llm, with_limit(llm, limit=800)):
        store = Store()
        with store.turn("a") as chat:
            chat.add_messages([{"role": "user", "content": "My code is zebra-4711."}, *talk(40)[1:]])
        with_memory(prompt | model, store, limit=800).invoke(
            {"input": "My code?"}, {"configurable": {"session_id": "a"}}
        )
        reports.append(store.load("a").past_report().sections)
    assert provider.requests[0].body == provider.requests[1].body
    assert reports[0] == reports[1]


@pytest.mark.parametrize("wrong", ["openai:gpt-4o", FakeListLLM(responses=["Ok"]), ChatPromptTemplate(["Hi"])])
def test_what_is_no_chat_model_is_refused(wrong):
    with pytest.raises(InputError, match="takes a chat model"):
        with_limit(wrong, limit=800)
