"""Offline stand-ins for a language model and an embedding model. They match words, and understand nothing."""

import math
import re
import zlib
from collections import Counter

from langchain_core.language_models import SimpleChatModel
from llama_index.core.embeddings import BaseEmbedding

_DIMENSIONS = 2048
_FILLER_WORDS = (
    "a an and are can do does for how i in is it me much my of on or that the to was what when which with you"
)


def keywords(text):
    return [word.rstrip("s") for word in re.findall(r"\w+", text.lower()) if word not in _FILLER_WORDS.split()]


class WordEmbedding(BaseEmbedding):
    def _get_text_embedding(self, text):
        vector = [1e-6] * _DIMENSIONS
        for word, count in Counter(keywords(text)).items():
            vector[zlib.crc32(word.encode(errors="replace")) % _DIMENSIONS] += 1 + math.log(count)
        return vector

    def _get_query_embedding(self, query):
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


class QuotingModel(SimpleChatModel):
    """As a router it picks out a product code. Otherwise it quotes the prompt's closest passage."""

    @property
    def _llm_type(self):
        return "stand-in"

    def _call(self, messages, stop=None, run_manager=None, **kwargs):
        material, _, question = messages[-1].text.rpartition(">\n")
        if "product code" in messages[0].text:
            code = re.search(r"\b(?!E\d)[A-Z]{1,3}-?\d+\b", question)
            return code[0] if code else "none"
        blocks = re.findall(r"<chat_knowledge[^>]*>\n(.*?)\n</chat_knowledge>", material + ">", re.DOTALL)
        passages = [
            " ".join(re.sub(r"^#+ (.*)", r"\1:", part).split())
            for block in blocks
            for part in re.split(r"(?<=\.)\n\n", block)
        ]
        passages = [passage for passage in passages if "." in passage]
        passages += [f'You said: "{said}"' for said in re.findall(r"^#\d+ user: (.*)", material, re.MULTILINE)]
        asked = set(keywords(question))
        best = max(passages, key=lambda passage: len(asked.intersection(keywords(passage))), default="")
        return best[:400] if asked.intersection(keywords(best)) else "The documents do not say."
