"""`evaluate`: replaying chats under many settings, beside what was sent today."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from mosaic.context.manager import ContextManager
from mosaic.context.requests import CompileKeywords
from mosaic.errors import InputError
from mosaic.lab.answers import ChatModel, Examiner
from mosaic.lab.baselines import observed_calls
from mosaic.lab.findings import Evaluation, Evidence, checked_target
from mosaic.lab.grid import TODAY, Setting, settings_for
from mosaic.lab.needs import CallNeeds
from mosaic.lab.prices import PriceList, PricesLike
from mosaic.lab.probes import Probe, ProbesLike, probes_by_chat
from mosaic.lab.recording import OnQuestion, Recording, checked_chats
from mosaic.lab.scoring import Tally, Trial
from mosaic.lab.usage import Observed
from mosaic.lab.writing import write_probes
from mosaic.lenses import LensLike


def evaluate(
    chats: ContextManager | Iterable[ContextManager],
    probes: ProbesLike | None = None,
    *,
    limits: Iterable[int] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    target: float = 0.95,
    lens: LensLike | None = None,
    prices: PricesLike | None = None,
    on_question: OnQuestion | None = None,
    answerer: Any = None,
    judge: Any = None,
    progress: bool = True,
    **options: Unpack[CompileKeywords],
) -> Evaluation:
    """Find what a limit would save on these chats, what it would risk, and which limit to use.

    The chats are replayed as they were sent, and then at each limit: with each combination of the `grid`'s options, and
    with plain trimming. They do not change.

    Plain trimming sends the system text, the tools, the lens's slots and the question, then the best chunks that fit
    whole, and then the newest messages. It knows no pins, and no lens on messages. Where tool calls that quote text
    score lower than all calls, theirs is the score, so that easy calls cannot hide failed edits. Of probes that the
    `answerer` wrote, only those count that it answers rightly from the whole chat.

    Args:
        chats: One context, or several.
        probes: Questions to ask at a chat's end: `{question: text}`, or a list of `Probe` objects. A probe is
            remembered if its text reaches the request. With none, the `answerer` writes some. With neither, tool calls
            are scored: one is remembered if its request has the values and the text that it took from earlier.
        limits: The limits to try, in tokens. By default up to eight, ending with one that holds the longest chat, or
            with 128,000.
        grid: Lists of values to combine with each limit, by option, such as `{"recall": [True, False]}`.
        target: The share, from 0 to 1, that must be remembered or, with an `answerer`, answered rightly.
        lens: What the requests may see. The default is everything but internal slots.
        prices: A `Prices`, or a dict with its keys. By default, the list prices of `model` or of the model that the
            chats record, if the `prices` extra is installed. Without any, rows have no cost.
        on_question: A function that gets the chat once for each question or probe, and may add knowledge or set slots.
        answerer: A LangChain or LlamaIndex model, or a function from OpenAI-style messages to text. It is asked every
            probe under every setting, and once with the whole chat.
        judge: What grades the answers: a model of either framework, or a function `(question, expected, answer)` that
            gives a bool or a score from 0 to 1. By default an answer is right if it contains what is expected, and the
            `answerer` judges the probes that it wrote.
        progress: Whether to show a progress bar.
        **options: `system`, `tools`, `response_format` and the options, which `ContextManager.compile` explains. They
            hold in every setting.

    Returns:
        An `Evaluation`, with a row for each setting. A request that does not fit is counted there as refused.

    Raises:
        InputError: If an argument is not usable, no chat has a probe's text, or there is nothing to score or to bill.
    """
    from tqdm import tqdm

    listed = checked_chats(chats)
    checked_target(target)
    messages = [message for chat in listed for message in chat.all_messages()]
    calls = sum(message.role == "assistant" for message in messages)
    if not calls:
        raise InputError("These chats have no assistant message, so they have no model call to bill.")

    # Today comes last, since its whole chats are the dearest to have answered.
    today = Setting(TODAY, None, {}, {"lens": lens, **options})
    settings = [*settings_for(listed, limits, grid, lens, options), today]
    for setting in settings:  # a faulty option is refused before any model is paid
        setting.player(Recording(ContextManager()))
    price_list = PriceList(prices, options.get("model"), messages)
    writes_probes = probes is None and answerer is not None
    if writes_probes and judge is None:
        judge = ChatModel("answerer", answerer)
    examiner = None if answerer is None and judge is None else Examiner(answerer, judge)

    are_own_probes = probes is not None
    if writes_probes:
        probes = write_probes(listed, answerer, progress=progress)
    asked, needs = _cases(listed, probes)
    tallies = [Tally(setting, price_list, examiner) for setting in settings]
    observed: list[Observed] = []
    with tqdm(total=len(tallies) * (calls + sum(map(len, asked))), unit=" requests", disable=not progress) as bar:
        for index, chat in enumerate(listed):
            recording = Recording(chat, on_question)
            questions = [(probe, recording.asking(probe.question)) for probe in asked[index]]
            trial = Trial(index, recording, observed_calls(recording, lens, options), questions, needs[index])
            observed += filter(None, trial.observed)
            for tally in tallies:
                tally.add(trial, bar.update)
    if writes_probes:
        _keep_answerable(tallies)
    noun = "tool call" if probes is None else "probe"
    return Evaluation(tallies, target, Evidence(len(listed), calls, noun, are_own_probes, observed, price_list))


def _cases(chats: list[ContextManager], probes: ProbesLike | None) -> tuple[list[list[Probe]], list[CallNeeds]]:
    """For each chat, its probes and the needs of its tool calls. Only one of the two is scored."""
    if probes is not None:
        return probes_by_chat(probes, chats), [CallNeeds([])] * len(chats)
    needs = [CallNeeds(chat.all_messages()) for chat in chats]
    if not any(needs):
        raise InputError(
            "No tool call in these chats reuses an earlier value, so there is nothing to score. Pass probes, as in "
            "evaluate(chats, {'What was our booking reference?': 'KX-4471'}), or a model to write some, as answerer=."
        )
    return [[] for _ in chats], needs


def _keep_answerable(tallies: Sequence[Tally]) -> None:
    """Drop the written probes that the model gets wrong even with the whole chat, since no limit is to blame there."""
    are_answerable = [outcome["correct"] != 0 for outcome in tallies[-1].outcomes]
    if not any(are_answerable):
        raise InputError("The answerer got none of its own probes right, even with the whole chat. Try a stronger one.")
    for tally in tallies:
        tally.outcomes = [outcome for outcome, is_kept in zip(tally.outcomes, are_answerable, strict=True) if is_kept]
