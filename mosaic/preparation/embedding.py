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
from mosaic.basics.flows import Io
from mosaic.chat.changes import Change, StoreEmbeddings
from mosaic.chat.state import Embedding
from mosaic.compiler.history.recall import index_of, vectors_of
from mosaic.compiler.inputs import Inputs
from mosaic.compiler.knowledge.passages import similarities
from mosaic.cutting.parts import parts_of
from mosaic.preparation.calls import call_model
from mosaic.search.index import Index
from mosaic.search.vectors import Vectors, key_for, packed
from mosaic.values.messages import digest_of

_BATCH = 64
_MOST_SENTENCES = 512  # of the best chunks
_DEEPEST, _MOST_ITEMS = 4, 64
_NOT_IDENTIFYING = re.compile("key|token|secret|password|^_(?!model)")
_names: BoundedCache[object, str] = BoundedCache(16)
# A method for a batch of passages, and one for a question: LangChain's and LlamaIndex's.
_METHODS = (("embed_documents", "embed_query"), ("get_text_embedding_batch", "get_query_embedding"))


async def embed_passages(io: Io, inputs: Inputs, apply: Callable[[Change], object]) -> None:
    state, question, model = inputs.state, inputs.query, inputs.options.embed

    def in_step() -> tuple[Inputs, Index]:
        """Another turn may have moved the chat's caches during a call."""
        now = Inputs(state, inputs.request)
        vectors_of(now)
        return now, index_of(now.transcript)

    with state.cache.lock:
        vectors = vectors_of(inputs)
    asked = vectors.questions.get(question)
    if asked is None or not asked[0].startswith(embedder_name(model)):
        asked = await _embed_question(io, vectors, question, model, state.cache.lock)
    with state.cache.lock:
        now, index = in_step()
        missing = vectors.missing(index, asked, index.first_passage[now.first])
    keys: list[str] = []
    try:
        for keys in _batches(missing, vectors.failures):
            embedded = packed(await _embed(io, model, [missing[key] for key in keys]), len(keys))
            with state.cache.lock:
                vectors.learn(keys, embedded)
    except Exception:
        vectors.failures.update(keys)
        raise
    finally:  # what was paid for is kept, even if a later batch fails
        with state.cache.lock:
            now, index = in_step()
            entries, stored_question = now.transcript.entries, not inputs.request.question and now.selection.question
            new = [
                Embedding(key, vectors.known[key], digest_of(source))
                for key, entry in vectors.unstored(index, asked, question).items()
                if (source := entries[entry].source if entry >= 0 else stored_question and stored_question[1])
            ]
        if new:
            apply(StoreEmbeddings(new, state.embeddings.end))


async def embed_sentences(io: Io, inputs: Inputs, texts: list[str]) -> None:
    """Compare the sentences of this turn's knowledge with the question. They are not stored, since it expires."""
    state, question, model = inputs.state, inputs.query, inputs.options.embed
    known = similarities(inputs).get(question) or {}
    sentences = list(dict.fromkeys(part.content for part in parts_of(texts) if part.content.strip()))[:_MOST_SENTENCES]
    if not (new := [sentence for sentence in sentences if sentence not in known]):
        return
    with state.cache.lock:
        vectors = vectors_of(inputs)
    asked = vectors.questions.get(question) or await _embed_question(io, vectors, question, model, state.cache.lock)
    for batch in _batches(new, Counter()):
        rows = np.frombuffer(b"".join(packed(await _embed(io, model, batch), len(batch))), "<f2").reshape(
            len(batch), -1
        )
        cosines = rows.astype(np.float32) @ np.frombuffer(asked[1], "<f2").astype(np.float32)
        known = similarities(inputs).put(question, {**known, **dict(zip(batch, cosines.tolist(), strict=True))})


def _batches(keys: Iterable[str], failures: Counter[str]) -> Iterator[list[str]]:
    """What failed before comes last, in ever smaller batches, so that one refused text holds up no other for long."""
    for failed, group in groupby(sorted(keys, key=failures.__getitem__), failures.__getitem__):
        waiting, size = list(group), max(_BATCH >> 2 * failed, 1)
        yield from (waiting[start : start + size] for start in range(0, len(waiting), size))


async def _embed_question(io: Io, vectors: Vectors, question: str, model: Any, lock: Any) -> tuple[str, bytes]:
    method = next((query for batch, query in _METHODS if hasattr(model, batch)), None)
    result = [await call_model(io, model, method, question)] if method else await _embed(io, model, [question])
    (vector,) = packed(result, 1)
    name = f"{embedder_name(model)}{len(vector) // 2}"
    if not method:  # a function embeds questions and passages alike, so this serves the stored question too
        with lock:
            vectors.learn([key_for(name, question)], [vector])
    return vectors.questions.put(question, (name, vector))


async def _embed(io: Io, model: Any, texts: list[str]) -> Any:
    method = next((name for name in (*dict(_METHODS), "encode") if hasattr(model, name)), None)
    return await call_model(io, model, method, texts)


def embedder_name(model: Any) -> str:
    """What tells one embedder's stored vectors from another's, in any process."""
    if isinstance(model, FunctionType | partial):  # worked out once, since its variables may count or cache as it runs
        return _names.setdefault(model, lambda: _name(model))
    return _name(model)


def _name(model: Any, depth: int = 0) -> str:
    """A model is known by its class and its own name, and a function by its name and the values that it is bound to."""
    owner = getattr(model, "__self__", model)
    card = getattr(getattr(owner, "model_card_data", None), "base_model", None)
    names = [
        *(getattr(owner, attribute, None) for attribute in ("azure_deployment", "model", "model_name", "model_id")),
        card,
    ]
    kind = getattr(model, "__qualname__", type(model).__qualname__)
    if name := next((name for name in names if isinstance(name, str)), None):
        deployment = getattr(owner, "deployment", None)  # on Azure, `model` may be only the class's default
        return f"{kind}/{name}/" + (f"{deployment}/" if "Azure" in kind and isinstance(deployment, str) else "")
    bound = [_described(value, depth + 1) for value in _bound_values(owner)] if depth < _DEEPEST else []
    return f"{kind}/{key_for('', ascii(bound)) if any(bound) else ''}/"


def _bound_values(model: Any) -> list[Any]:
    if isinstance(model, partial):
        return [model.func, *model.args, model.keywords]
    if isinstance(model, FunctionType):
        values = [*(model.__defaults__ or ()), *(cell.cell_contents for cell in model.__closure__ or ())]
        code = [model.__code__.co_consts, model.__code__.co_names] if model.__name__ == "<lambda>" else []
        return [*code, *values, model.__kwdefaults__]
    attributes = {} if isinstance(model, ModuleType | type) else getattr(model, "__dict__", {})
    return [value for name, value in attributes.items() if not _NOT_IDENTIFYING.search(name) and _identifies(value)]


def _identifies(attribute: Any) -> bool:
    """Whether an object's attribute is a setting or an inner embedder, and not what it has counted or cached."""
    return isinstance(attribute, str) or callable(attribute) or any(hasattr(attribute, name) for name, _ in _METHODS)


def _described(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if isinstance(value, np.ndarray):
        return value.flat[:_MOST_ITEMS].tolist()
    if isinstance(value, Mapping | list | tuple | set | frozenset) and depth <= _DEEPEST:
        items = value.items() if isinstance(value, Mapping) else value
        described = [ascii(_described(item, depth + 1)) for item in islice(items, _MOST_ITEMS)]
        return sorted(described) if isinstance(value, set | frozenset) else described
    return _name(value, depth)
