"""Offline stand-ins for a chat model and an embedding model. They match words, and understand nothing."""

import json
import re
import zlib

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse, CustomLLM, LLMMetadata

_COMMON = {"and", "are", "can", "doe", "for", "how", "our", "the", "thi", "wa", "what", "when", "with", "you", "your"}
_DIMENSIONS = 1024


def reply_to(texts, question):
    """The choice that was named last, if the request asks for one; or else its sentence most like the question."""
    if texts[0].startswith("The JSON below"):
        return _for_the_lab(json.loads(texts[0].partition("\n")[2]))
    if choices := re.search(r"one of: (.+)\.", texts[0]):
        return max(choices[1].split(", "), key=" ".join(texts[1:]).rfind)
    lines = (re.sub(r"^\w+: ", "", line) for text in texts for line in text.splitlines() if not line.startswith("<"))
    sentences = [part for line in lines for part in re.split(r"(?<=[.?!]) ", line) if not part.endswith("?")]
    best = max(sentences, key=lambda sentence: len(_words(sentence) & _words(question)), default="")
    return best if _words(best) & _words(question) else "I cannot find that in what I was sent."


def _for_the_lab(material):
    """A verdict on an answer, or a probe that asks for the last words of a passage's first sentence."""
    if "expected" in material:
        return "yes" if material["expected"] in material["answer"] else "no"
    words = re.split(r"[.?!](?: |$)", material["passage"])[0].split()
    ending = " ".join(words[-3:])
    return json.dumps({"question": " ".join([*words[:-3], "what?"]), "answer": ending, "quote": ending})


def _words(text):
    return {word.removesuffix("s") for word in re.findall(r"\w{3,}", text.lower())} - _COMMON


def _vector(text):
    present = {zlib.crc32(word.encode()) % _DIMENSIONS for word in _words(text)}
    return [1.0 if index in present else 0.001 for index in range(_DIMENSIONS)]


class StandInChatModel(BaseChatModel):
    """For LangChain. Given a tool, it first calls it with the question."""

    @property
    def _llm_type(self):
        return "stand-in"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _generate(self, messages, stop=None, run_manager=None, tools=(), **_):
        question = next(message for message in reversed(messages) if message.type == "human").text.splitlines()[-1]
        if tools and messages[-1].type == "human":
            tool = tools[0]["function"]
            arguments = dict.fromkeys(tool["parameters"]["required"], question)
            reply = AIMessage("", tool_calls=[{"id": f"call_{len(messages)}", "name": tool["name"], "args": arguments}])
        else:
            reply = AIMessage(reply_to([message.text for message in messages], question))
        return ChatResult(generations=[ChatGeneration(message=reply)])


class StandInEmbeddings(Embeddings):
    """For LangChain."""

    def embed_query(self, text):
        return _vector(text)

    def embed_documents(self, texts):
        return [_vector(text) for text in texts]


class StandInLLM(CustomLLM):
    """For LlamaIndex."""

    @property
    def metadata(self):
        return LLMMetadata(model_name="stand-in", is_chat_model=True)

    def chat(self, messages, **_):
        texts = [message.content for message in messages]
        return ChatResponse(message=ChatMessage(reply_to(texts, texts[-1].splitlines()[-1]), role="assistant"))

    def complete(self, prompt, formatted=False, **_):
        return CompletionResponse(text=self.chat([ChatMessage(prompt)]).message.content)

    def stream_complete(self, prompt, formatted=False, **_):
        text = self.complete(prompt).text
        yield CompletionResponse(text=text, delta=text)


class StandInEmbedding(BaseEmbedding):
    """For LlamaIndex."""

    def _get_text_embedding(self, text):
        return _vector(text)

    def _get_query_embedding(self, query):
        return _vector(query)

    async def _aget_query_embedding(self, query):
        return _vector(query)
