import pytest
from llama_index.core import ChatPromptTemplate, PromptTemplate, SummaryIndex
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.prompts import RichPromptTemplate
from llama_index.core.prompts.default_prompt_selectors import DEFAULT_TEXT_QA_PROMPT_SEL
from pydantic import BaseModel

from llama_index_mosaic import MosaicMemory, MosaicPromptTemplate, MosaicSynthesizer
from mosaic import BudgetError, ContextManager, InputError, Slot
from tests.llama_index_adapter.support import (
    Model,
    data_url,
    manual,
    openai,
    prose,
    scored,
    small_talk,
    with_an_old_fact,
)
from tests.support.provider import count_text

NODES = [scored(f"Page {n}. {prose(300, n)}", 1 - n / 100) for n in range(12)]
PRODUCT = Slot("product", str)


class Answer(BaseModel):
    """What was found."""

    part: str


def chat(history=()):
    context = MosaicMemory(chat_history=list(history) or small_talk(1)).context
    context.set(PRODUCT, "MX-500")
    return context


def test_twelve_long_nodes_take_one_call_that_fills_a_small_window():
    stock, llm = Model(window=2000), Model(window=2000)
    manual().as_query_engine(llm=stock, similarity_top_k=12).query("pump seal")
    synthesizer = MosaicSynthesizer(llm=llm, read_all=False)
    engine = manual().as_query_engine(llm=llm, similarity_top_k=12, response_synthesizer=synthesizer)
    response = engine.query("pump seal")
    assert len(stock.requests) > 1
    (request,) = llm.requests
    tokens = 3 + sum(4 + count_text(message.content) for message in request)
    assert 0.9 * (2000 - 256) <= tokens <= response.report.tokens <= 2000 - 256
    assert all(node.text in llm.sent for node in response.source_nodes)
    assert len(response.source_nodes) == llm.sent.count("<chat_knowledge") == len(response.metadata) < 12


@pytest.mark.parametrize("limit", [None, 1500])
def test_no_node_is_left_out_unless_the_caller_sets_a_limit(limit):
    llm = Model(window=2000)
    nodes = [scored(f"Deadline {n} is near. {prose(200, n)}").node for n in range(30)]
    engine = SummaryIndex(nodes).as_query_engine(llm=llm, response_synthesizer=MosaicSynthesizer(llm, limit=limit))
    engine.query("List every deadline.")
    read = "".join(message.content for request in llm.requests for message in request)
    assert all(node.text in read for node in nodes) == (limit is None)
    assert (len(llm.requests) == 1) == (limit is not None)


def test_nodes_that_fit_take_one_call_with_no_limit():
    MosaicSynthesizer(llm := Model(window=8000)).synthesize("Why?", NODES)
    assert len(llm.requests) == 1


def test_a_synthesizer_can_send_nodes_whole_or_not_at_all():
    response = MosaicSynthesizer(Model(), limit=1000, excerpts=False).synthesize("What is on page 7?", NODES)
    assert response.source_nodes
    assert all(node in NODES for node in response.source_nodes)


@pytest.mark.parametrize("chats", [True, False], ids=["chat", "completion"])
@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
async def test_slots_history_and_nodes_share_one_call(chats, streaming, is_async):
    llm, context = Model(chats=chats), chat(small_talk(40))
    before = context.snapshot()
    synthesizer = MosaicSynthesizer(llm=llm, context=context, limit=1500, streaming=streaming)
    response = await synthesizer.asynthesize("Why?", NODES) if is_async else synthesizer.synthesize("Why?", NODES)
    assert response.source_nodes[0] is NODES[0]
    if streaming:
        response = await response.get_response() if is_async else response.get_response()
    assert (response.response, len(llm.requests)) == ("All is well.", 1)
    assert all(part in llm.sent for part in ("MX-500", "A39", "Page 0.", "Why?"))
    assert count_text(llm.sent) <= response.report.tokens <= 1500
    assert context.snapshot() == before


def test_a_completion_models_own_framing_is_counted():
    def wordy(messages):
        return "".join(f"<<a message from the {m.role.value} follows now>> {m.content} <<it ends>>\n" for m in messages)

    llm = Model(chats=False, messages_to_prompt=wordy, query_wrapper_prompt=PromptTemplate(prose(50) + "{query_str}"))
    MosaicSynthesizer(llm, chat(small_talk(200, words=1)), limit=600).synthesize("Why?", [])
    assert "<<it ends>>" in llm.sent
    assert 300 < count_text(llm.sent) <= 600


def test_without_nodes_it_answers_from_history_and_state():
    llm = Model()
    response = MosaicSynthesizer(llm, chat(with_an_old_fact()), limit=600).synthesize("My locker code?", [])
    assert (str(response), response.source_nodes) == ("All is well.", [])
    assert "zebra-4711" in llm.sent
    assert "MX-500" in llm.sent


def test_a_models_error_reaches_the_caller():
    with pytest.raises(ValueError, match="overloaded"):
        MosaicSynthesizer(Model(error=ValueError("overloaded"))).synthesize("Why?", NODES)


def test_an_output_that_fills_the_window_names_both_numbers():
    with pytest.raises(BudgetError, match=r"2048 tokens .* 2000"):
        MosaicSynthesizer(Model(window=2000, output=2048)).synthesize("Why?", NODES)


@pytest.mark.parametrize(("window", "limit"), [(256, 192), (512, 384), (2000, 1744)])
def test_a_small_window_keeps_most_of_its_room(window, limit):
    response = MosaicSynthesizer(Model(window=window, output=-1), read_all=False).synthesize("Why?", NODES)
    assert 0.9 * limit <= response.report.tokens <= response.report.limit == limit


def test_a_model_that_does_not_know_its_window_asks_for_a_limit():
    with pytest.raises(InputError, match="Pass limit="):
        MosaicSynthesizer(Model(window=-1, name="my-model")).synthesize("Why?", NODES)


def test_a_model_without_an_output_limit_keeps_room_for_its_reply(provider):
    assert MosaicSynthesizer(openai(provider)).synthesize("Why?", []).report.limit == 128_000 - 4096


@pytest.mark.parametrize(
    "template",
    [
        "About {product}:\n{context_str}\nAsked: {query_str}",
        PromptTemplate(
            "About {product}:\n{docs}\nAsked: {q}", template_var_mappings={"context_str": "docs", "query_str": "q"}
        ),
        ChatPromptTemplate.from_messages(
            [("system", "About {product}:\n{context_str}"), ("user", "Asked: {query_str}")]
        ),
        RichPromptTemplate("About {{ product }}:\n{{ context_str }}\nAsked: {{ query_str }}"),
        MosaicPromptTemplate("About {product}:\n{context_str}\nAsked: {query_str}"),
    ],
    ids=["string", "mapped", "chat", "rich", "mosaic"],
)
def test_the_users_template_is_filled_once(template):
    llm = Model()
    synthesizer = MosaicSynthesizer(llm, chat())
    synthesizer.update_prompts({"text_qa_template": template})
    synthesizer.synthesize("Is {product} {context_str}?", [scored('{"a": "{query_str}"}')])
    assert 'About MX-500:\n<chat_knowledge source="retriever" id="1">\n{"a": "{query_str}"}' in llm.sent
    assert llm.sent.endswith("Asked: Is {product} {context_str}?")
    assert llm.sent.count("MX-500") == llm.sent.count("Q0") == 1


def test_a_selector_template_and_the_models_system_prompt_give_one_system_message(provider):
    llm = openai(provider, system_prompt="Be brief.")
    MosaicSynthesizer(llm, chat(), text_qa_template=DEFAULT_TEXT_QA_PROMPT_SEL).synthesize("Why?", NODES[:1])
    assert provider.requests[0].turns[0].text.startswith("Be brief.\n\nYou are an expert")


def test_a_question_that_is_already_stored_is_sent_once():
    llm, context = Model(), chat()
    context.add_message("user", ["Why though?", {"type": "image_url", "image_url": {"url": data_url()}}])
    MosaicSynthesizer(llm, context, text_qa_template="Asked: {query_str}").synthesize("Why though?", [])
    assert llm.sent.count("Why though?") == llm.sent.count("Asked: Why though?") == 1
    assert llm.requests[0][-1].blocks[-1].block_type == "image"


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-4-turbo"], ids=["response format", "tool"])
@pytest.mark.parametrize("is_async", [False, True])
async def test_structured_output_is_budgeted_with_its_schema(provider, model, is_async):
    provider.limit = 1000
    synthesizer = MosaicSynthesizer(openai(provider, model).as_structured_llm(Answer), chat(), limit=1000)
    response = await synthesizer.asynthesize("Why?", NODES) if is_async else synthesizer.synthesize("Why?", NODES)
    assert (response.response, len(provider.requests)) == (Answer(part="pump"), 1)
    assert response.report.sections["tools"] > 20


@pytest.mark.parametrize("chats", [True, False])
def test_structured_output_from_a_model_without_tools(chats):
    llm = Model(chats=chats, reply='{"part": "seal"}')
    assert MosaicSynthesizer(llm, limit=800, output_cls=Answer).synthesize("Why?", NODES).part == "seal"
    assert llm.sent.count("JSON schema") == 1
    assert count_text(llm.sent) <= 800


def test_structured_output_streams_as_json():
    synthesizer = MosaicSynthesizer(Model(reply='{"part": "seal"}'), output_cls=Answer, streaming=True)
    assert list(synthesizer.synthesize("Why?", []).response_gen) == ['{"part":"seal"}']


def test_nodes_with_a_lens_that_selects_none_are_an_error():
    with pytest.raises(InputError, match="selects no knowledge"):
        MosaicSynthesizer(Model(), lens={"messages": {"last": 2}}).synthesize("Why?", NODES)


def test_a_summary_is_kept_with_the_chat_and_the_nodes_are_not(store):
    summarizer = Model(reply="They spoke of valves.")
    synthesizer = MosaicSynthesizer(llm := Model(), limit=1500, summarizer=summarizer)
    MosaicMemory(store=store, session_id="a", chat_history=small_talk(40))
    for _ in range(2):
        summarizer.requests.clear()
        with store.turn("a"):
            synthesizer.synthesize("Why?", NODES)
    assert "They spoke of valves." in llm.sent
    assert summarizer.requests == store.load("a").get_knowledge() == []


def test_callbacks_see_the_synthesis():
    handler = LlamaDebugHandler(print_trace_on_end=False)
    response = MosaicSynthesizer(Model(), callback_manager=CallbackManager([handler])).synthesize("Why?", NODES)
    ((_, end),) = handler.get_event_pairs(CBEventType.SYNTHESIZE)
    assert end.payload["response"] is response


async def test_plain_texts_are_answered_too():
    llm = Model()
    synthesizer = MosaicSynthesizer(llm, ContextManager())
    assert synthesizer.get_response("Why?", ["One."]) == await synthesizer.aget_response("Why?", ["Two."]) == llm.reply
    assert "Two." in llm.sent
    assert "One." not in llm.sent
