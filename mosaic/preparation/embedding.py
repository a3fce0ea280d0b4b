"""Embedding the question, and the passages that have no vector yet."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby, islice
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from mosaic.basics.caching import BoundedCache
from mosaic.basics.flows import Io, in_thread
from mosaic.chat.changes import Change, StoreEmbeddings
from mosaic.chat.state import ChatState, Embedding
from mosaic.compiler.history.recall import search_index_of, vectors_of
from mosaic.compiler.history.user_recall import passages_to_embed, prepared_cosines
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.knowledge.passages import similarities
from mosaic.compiler.request import Request
from mosaic.cutting.outline import Outline
from mosaic.preparation.calls import call_model
from mosaic.search.index import Index
from mosaic.search.vectors import OF_THE_QUESTION, QuestionVector, Vectors, cosines_with, key_for, packed, unpacked
from mosaic.values.messages import digest_of

_BATCH = 64
_PASSING_VECTORS = 2048
# How many sentences of the best chunks are embedded for one question.
_MOST_SENTENCES = 512
# How far the values that an embedder is bound to are followed, to give it a name.
_DEEPEST = 4
_MOST_ITEMS = 64
_NOT_IDENTIFYING = re.compile("key|token|secret|password|^_(?!model)")
_names: BoundedCache[object, str] = BoundedCache(16)
# A method for a batch of passages, and one for a question: LangChain's and LlamaIndex's.
_METHODS = {"embed_documents": "embed_query", "get_text_embedding_batch": "get_query_embedding"}


async def embed_passages(io: Io, inputs: Inputs, apply: Callable[[Change], object]) -> None:
    """Embed the question and the chat's passages that have no vector, and store the new vectors through `apply`."""
    state = inputs.state
    model = inputs.options.embedder
    with state.cache.lock:
        vectors = vectors_of(inputs)
    asked = vectors.questions.get(inputs.query)
    if asked is None or not asked.embedder.startswith(embedder_name(model)):
        asked = await _embed_question(io, vectors, inputs)
    with state.cache.lock:
        current, index = _refreshed(inputs)
        missing = vectors.missing(index, asked, index.first_passage[current.first])

    keys: list[str] = []
    try:
        for keys in _batches(missing, vectors.failures):
            embedded = await _embed(io, model, [missing[key] for key in keys])
            with state.cache.lock:
                vectors.learn(keys, embedded)
    except Exception:
        vectors.failures.update(keys)
        raise
    finally:  # what was paid for is kept, even if a later batch fails
        with state.cache.lock:
            new = _unstored_embeddings(inputs, vectors, asked)
        if new:
            apply(StoreEmbeddings(new))


def _refreshed(inputs: Inputs) -> tuple[Inputs, Index]:
    """The request's inputs and index anew, since another turn may move the chat's caches while a model is called."""
    current = Inputs(inputs.state, inputs.request)
    vectors_of(current)
    return current, search_index_of(current.transcript)


def _unstored_embeddings(inputs: Inputs, vectors: Vectors, asked: QuestionVector) -> list[Embedding]:
    """The vectors that the chat has not stored yet, each with a digest of the stored message that it is of."""
    current, index = _refreshed(inputs)
    stored_question = None
    if current.selection.question and not inputs.request.question:
        stored_question = current.selection.question.message
    embeddings = []
    for key, document in vectors.unstored(index, asked, inputs.query).items():
        source = stored_question if document == OF_THE_QUESTION else current.transcript.entries[document].source
        if source:
            embeddings.append(Embedding(key, vectors.known[key], digest_of(source)))
    return embeddings


async def embed_sentences(io: Io, inputs: Inputs, texts: list[str]) -> None:
    """Compare the sentences of this turn's knowledge with the question. They are not stored, since it expires."""
    question = inputs.query
    known = similarities(inputs).get(question) or {}
    parts = (text[part.start : part.end] for text in texts for part in Outline(text).parts)
    distinct = dict.fromkeys(part for part in parts if part.strip())
    new = [sentence for sentence in islice(distinct, _MOST_SENTENCES) if sentence not in known]
    if not new:
        return
    with inputs.state.cache.lock:
        vectors = vectors_of(inputs)
    asked = vectors.questions.get(question) or await _embed_question(io, vectors, inputs)
    for batch in _batches(new, Counter()):
        embedded = await _embed(io, inputs.options.embedder, batch)
        cosines = cosines_with(asked, unpacked(embedded)).tolist()
        known = similarities(inputs).put(question, {**known, **dict(zip(batch, cosines, strict=True))})


async def embed_other_chats(io: Io, state: ChatState, request: Request) -> None:
    """Compare the question with the most promising passages of the user's other chats."""

    def candidates() -> tuple[Inputs, list[str]]:
        with state.cache.lock:
            inputs = Inputs(state, request)
            return inputs, passages_to_embed(inputs) if inputs.query else []

    inputs, texts = await io(candidates, in_thread(candidates))
    if texts:
        cosines = await cosines_of(io, request.options.embedder, inputs.query, texts, passing_vectors(state))
        prepared_cosines(inputs).put(inputs.query, dict(zip(map(hash, texts), cosines, strict=True)))


def passing_vectors(state: ChatState) -> BoundedCache[str, bytes]:
    """The vectors of texts that a chat has searched and does not own, by their keys. They are not stored."""
    return state.cache.shared(passing_vectors, lambda: BoundedCache(_PASSING_VECTORS))


async def cosines_of(io: Io, model: Any, query: str, texts: list[str], known: BoundedCache[str, bytes]) -> list[float]:
    """Each text's cosine with the query, by the caller's embedder. Only the texts that are not `known` are embedded."""
    name = embedder_name(model)
    asked = known.get(key_for(f"{name} question", query)) or await _question_vector(io, model, query)
    known.put(key_for(f"{name} question", query), asked)
    vectors = {text: known.get(key_for(name, text)) for text in texts}
    for batch in _batches([text for text, vector in vectors.items() if vector is None], Counter()):
        for text, vector in zip(batch, await _embed(io, model, batch), strict=True):
            vectors[text] = known.put(key_for(name, text), vector)
    matrix = unpacked([vectors[text] or b"" for text in texts])
    cosines: list[float] = cosines_with(QuestionVector(name, asked), matrix).tolist()
    return cosines


def _batches(keys: Iterable[str], failures: Counter[str]) -> Iterator[list[str]]:
    """The keys in batches.

    What failed before comes last, in ever smaller batches, so that one refused text holds up no other for long.
    """
    for failed, group in groupby(sorted(keys, key=failures.__getitem__), failures.__getitem__):
        waiting = list(group)
        size = max(_BATCH // 4**failed, 1)
        yield from (waiting[start : start + size] for start in range(0, len(waiting), size))


async def _embed_question(io: Io, vectors: Vectors, inputs: Inputs) -> QuestionVector:
    """Embed the request's question, and keep its vector among the latest questions'."""
    model = inputs.options.embedder
    question = inputs.query
    vector = await _question_vector(io, model, question)
    dimensions = len(vector) // 2
    name = f"{embedder_name(model)}{dimensions}"
    # A function embeds questions and passages alike, so its vector serves the stored question too.
    if not _question_method(model):
        with inputs.state.cache.lock:
            vectors.learn([key_for(name, question)], [vector])
    return vectors.questions.put(question, QuestionVector(name, vector))


async def _question_vector(io: Io, model: Any, question: str) -> bytes:
    method = _question_method(model)
    if method:
        (vector,) = packed([await call_model(io, model, method, question)], 1)
    else:
        (vector,) = await _embed(io, model, [question])
    return vector


def _question_method(model: Any) -> str | None:
    """The name of the method by which a framework's embedder embeds a question, which it may treat apart."""
    return next((query for batch, query in _METHODS.items() if hasattr(model, batch)), None)


async def _embed(io: Io, model: Any, texts: list[str]) -> list[bytes]:
    """The texts' vectors, in their stored form."""
    method = next((name for name in (*_METHODS, "encode") if hasattr(model, name)), None)
    return packed(await call_model(io, model, method, texts), len(texts))


def embedder_name(model: Any) -> str:
    """What tells one embedder's stored vectors from another's, in any process."""
    if isinstance(model, FunctionType | partial):  # worked out once, since its variables may count or cache as it runs
        return _names.setdefault(model, lambda: _name(model))
    return _name(model)


def _name(model: Any, depth: int = 0) -> str:
    """A model's class and its own name, or a function's name and a digest of the values that it is bound to.

    Stored vectors are found by this name, so a change to its form has every chat embedded again.
    """
    owner = getattr(model, "__self__", model)
    kind = getattr(model, "__qualname__", type(model).__qualname__)
    if name := _own_name(owner):
        deployment = getattr(owner, "deployment", None)  # on Azure, `model` may be only the class's default
        if "Azure" in kind and isinstance(deployment, str):
            return f"{kind}/{name}/{deployment}/"
        return f"{kind}/{name}/"
    digest = ""
    if depth < _DEEPEST:
        bound = [_described(value, depth + 1) for value in _bound_values(owner)]
        if any(bound):
            digest = key_for("", ascii(bound))
    return f"{kind}/{digest}/"


def _own_name(model: Any) -> str | None:
    """The name that a framework's embedder, or a sentence-transformers model, gives itself."""
    names = [getattr(model, attribute, None) for attribute in ("azure_deployment", "model", "model_name", "model_id")]
    card = getattr(model, "model_card_data", None)
    names.append(getattr(card, "base_model", None))
    return next((name for name in names if isinstance(name, str)), None)


def _bound_values(model: Any) -> list[Any]:
    """What may tell two embedders of one name apart: a partial's arguments, a closure, or an object's settings."""
    if isinstance(model, partial):
        return [model.func, *model.args, model.keywords]
    if isinstance(model, FunctionType):
        values = [*(model.__defaults__ or ()), *(cell.cell_contents for cell in model.__closure__ or ())]
        if model.__name__ == "<lambda>":  # all lambdas have one name, so only their code tells them apart
            values = [model.__code__.co_consts, model.__code__.co_names, *values]
        return [*values, model.__kwdefaults__]
    if isinstance(model, ModuleType | type):
        return []
    attributes = getattr(model, "__dict__", {})
    return [value for name, value in attributes.items() if not _NOT_IDENTIFYING.search(name) and _identifies(value)]


def _identifies(attribute: Any) -> bool:
    """Whether an object's attribute is a setting or an inner embedder, and not what it has counted or cached."""
    return isinstance(attribute, str) or callable(attribute) or any(hasattr(attribute, name) for name in _METHODS)


def _described(value: Any, depth: int) -> Any:
    """A value in a form whose `ascii()` is the same in every process: with no address, and with sets in order."""
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, np.ndarray):
        return value.flat[:_MOST_ITEMS].tolist()
    if isinstance(value, Mapping | list | tuple | set | frozenset) and depth <= _DEEPEST:
        items = value.items() if isinstance(value, Mapping) else value
        described = [ascii(_described(item, depth + 1)) for item in islice(items, _MOST_ITEMS)]
        return sorted(described) if isinstance(value, set | frozenset) else described
    return _name(value, depth)
