"""`evaluate`: what each setting remembers and what it is billed, and the cheapest one that is good enough."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from mosaic.context.manager import ContextManager
from mosaic.context.requests import CompileKeywords
from mosaic.display.markup import Node
from mosaic.errors import InputError
from mosaic.lab.answers import Examiner
from mosaic.lab.billing import PricesLike, as_prices
from mosaic.lab.grid import MOSAIC, TRIMMING, settings_for
from mosaic.lab.pages import forgotten, settings_table
from mosaic.lab.probes import Probe, ProbesLike, probes_by_chat, values_needed
from mosaic.lab.recording import OnQuestion, Recording, checked_chat
from mosaic.lab.result import Result, money, percent
from mosaic.lab.scoring import Tally
from mosaic.lenses import LensLike
from mosaic.values import checks
from mosaic.values.text import aligned, counted, legible

if TYPE_CHECKING:
    from mosaic.lab.plots import Plot

_COLUMNS: dict[str, Callable[[float], str]] = {
    "limit": "{:,}".format,
    **dict.fromkeys(("remembered", "correct"), percent),
    **dict.fromkeys(("tokens", "cached", "billed"), "{:,.0f}".format),
    "cost": money,
    "refused": "{:,}".format,
}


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
    """Measure what each setting remembers and is billed, and find the cheapest one that is good enough.

    The chats are replayed at each limit, with each combination of the `grid`'s options, and with plain trimming. They
    do not change.

    Args:
        chats: One context, or several.
        probes: Questions to ask at a chat's end: `{question: text}`, or a list of `Probe` objects. A probe is
            remembered if its text reaches the request. With none, tool calls are scored: one is remembered if the
            request before it has every value that it took from earlier in the chat.
        limits: The limits to try, in tokens. By default up to eight, ending with one that holds the longest chat, or
            with 128,000.
        grid: Lists of values to combine with each limit, by option, such as `{"recall": [True, False]}`.
        target: The share, from 0 to 1, that must be remembered or, with an `answerer`, answered rightly.
        lens: What the requests may see. The default is everything but internal slots.
        prices: A `Prices`, or a dict with its keys. Without them, rows have no cost.
        on_question: A function that gets the chat once for each question or probe, and may add knowledge or set slots.
        answerer: A LangChain chat model, or a function from OpenAI-style messages to text. It is asked every probe
            under every setting.
        judge: What grades the answers: a model of either framework, or a function `(question, expected, answer)` that
            gives a bool or a score from 0 to 1. By default an answer is right if it contains what is expected.
        progress: Whether to show a progress bar.
        **options: `model`, `recall`, `summarizer` and the other options of `ContextManager.compile`. They hold in
            every setting.

    Returns:
        An `Evaluation`, with a row for each setting. A request that does not fit is counted there as refused.

    Raises:
        InputError: If an argument is not usable, no chat has a probe's text, or there is nothing to score or to bill.
    """
    from tqdm import tqdm

    listed = _as_chats(chats)
    target = _checked_target(target)
    priced = as_prices(prices)
    examiner = None if answerer is None and judge is None else Examiner(answerer, judge)
    asked, values = _needs(listed, probes, examiner)
    tallies = [Tally(setting, priced, examiner) for setting in settings_for(listed, limits, grid, lens, options)]
    for tally in tallies:  # a faulty option is refused before any model is paid
        tally.setting.player(Recording(ContextManager()))
    calls = sum(message.role == "assistant" for chat in listed for message in chat.all_messages())
    if not calls:
        raise InputError("These chats have no assistant message, so they have no model call to bill.")
    with tqdm(total=len(tallies) * (calls + sum(map(len, asked))), unit=" requests", disable=not progress) as bar:
        for index, chat in enumerate(listed):
            recording = Recording(chat, on_question)
            questions = [(probe, recording.asking(probe.question)) for probe in asked[index]]
            for tally in tallies:
                tally.add(index, recording, questions, values[index], bar.update)
    scored = counted(len(tallies[0].outcomes), "tool call" if probes is None else "probe")
    return Evaluation(tallies, target, [counted(len(listed), "chat"), counted(calls, "model call"), scored])


class Evaluation(Result):
    """What each setting remembers and costs, as `evaluate` returns it. Print it, or show it in a notebook.

    Attributes:
        rows: A dict for each setting: `method`, `limit`, the grid's values, `remembered`, `correct` if there was an
            answerer, the mean `tokens`, `cached` and `billed` of a call, the `cost` of all calls, and how many
            requests were `refused`.
        outcomes: A dict for each probe or tool call under each setting, with what was `missing`.
        target: The share that a setting must reach to be `best`.
    """

    def __init__(self, tallies: Sequence[Tally], target: float, facts: list[str]) -> None:
        self._tallies = tallies
        self._counts = facts
        self.target = target
        self.rows = [tally.row() for tally in tallies]
        self.outcomes = [outcome for tally in tallies for outcome in tally.outcomes]
        self._score = "correct" if "correct" in self.rows[0] else "remembered"

    @property
    def best(self) -> dict[str, Any] | None:
        """The row of Mosaic's cheapest setting that meets the target and refuses no call, if there is one."""
        return self.cheapest(self.target)

    def cheapest(self, target: float) -> dict[str, Any] | None:
        """Find Mosaic's cheapest setting that meets a target and refuses no call.

        Args:
            target: The share, from 0 to 1, that must be remembered or, with an answerer, answered rightly.

        Returns:
            That setting's dict from `rows`, or None if there is none.

        Raises:
            InputError: If `target` is not a number from 0 to 1.
        """
        index = self._cheapest(MOSAIC, _checked_target(target))
        return None if index is None else self.rows[index]

    def __str__(self) -> str:
        header, *lines = self._table()
        return legible("\n".join([self._title, *self._notes, *aligned([header, *lines], range(1, len(header)))]))

    def __repr__(self) -> str:
        return f"<Evaluation: {legible(self._title)}>"

    def _cheapest(self, method: str, target: float) -> int | None:
        good = self._meeting(method, target)
        return min(good, key=lambda index: (self.rows[index]["billed"], self.rows[index]["limit"]), default=None)

    def _meeting(self, method: str, target: float) -> list[int]:
        return [index for index in self._usable(method) if self.rows[index][self._score] >= target - 1e-9]

    def _usable(self, method: str) -> list[int]:
        return [index for index, row in enumerate(self.rows) if row["method"] == method and not row["refused"]]

    def _closest(self, method: str) -> int | None:
        """The cheapest that meets the target, or else the cheapest of those that come nearest."""
        reached = max((self.rows[index][self._score] for index in self._usable(method)), default=0)
        return self._cheapest(method, min(self.target, reached))

    def _described(self, index: int) -> str:
        setting = self._tallies[index].setting
        return ", ".join([f"limit={setting.limit}", *(f"{key}={label}" for key, label in setting.labels.items())])

    @property
    def _title(self) -> str:
        index = self._cheapest(MOSAIC, self.target)
        goal = f"the target of {self.target * 100:g}%"
        return f"No setting meets {goal}" if index is None else f"Cheapest for {goal}: {self._described(index)}"

    @property
    def _facts(self) -> list[str]:
        return self._counts

    @property
    def _notes(self) -> list[str]:
        return [self._verdict(MOSAIC), *self._least_limit(), self._verdict(TRIMMING)]

    def _least_limit(self) -> list[str]:
        """A model's window may be too small for the cheapest, which is often the one that cuts nothing."""
        least = min(self._meeting(MOSAIC, self.target), key=lambda index: self.rows[index]["limit"], default=None)
        if least is None or not self.best or self.rows[least]["limit"] == self.best["limit"]:
            return []
        billed = self.rows[least]["billed"]
        return [f"The target is met from {self._described(least)}, but there a call is billed {billed:,.0f} tokens."]

    def _verdict(self, method: str) -> str:
        name = method[0].upper() + method[1:]
        if (index := self._closest(method)) is None:
            last = next(tally for tally in reversed(self._tallies) if tally.setting.method == method)
            return f"{name} refuses calls under every setting. {last.error}"
        row = self.rows[index]
        figures = self._described(index)
        reached = f"{percent(row[self._score])} {self._score}"
        if index != self._cheapest(method, self.target):
            reached += " at most"
        return f"{name}: {reached} with {figures}, for {row['billed']:,.0f} billed tokens a call."

    def _table(self) -> list[list[str]]:
        keys = [key for key in _COLUMNS if self.rows[0].get(key) is not None]
        lines = [
            [tally.setting.series, *(_COLUMNS[key](row[key]) for key in keys)]
            for tally, row in zip(self._tallies, self.rows, strict=True)
        ]
        return [["", *keys], *lines]

    def _plot(self) -> Plot:
        from mosaic.lab.plots import trade_off

        series = [tally.setting.series for tally in self._tallies]
        return trade_off(self.rows, series, self._score, self.target, self.best)

    def _details(self) -> Node:
        closest = self._closest(MOSAIC)
        return [
            settings_table(self._table(), self._cheapest(MOSAIC, self.target)),
            None if closest is None else forgotten(self._described(closest), self._tallies[closest].outcomes),
        ]


def _as_chats(chats: ContextManager | Iterable[ContextManager]) -> list[ContextManager]:
    several = chats if isinstance(chats, Iterable) and not isinstance(chats, str | Mapping) else [chats]
    if not (listed := list(map(checked_chat, several))):
        raise InputError("There is no chat to evaluate. Pass a context, or a list of them.")
    return listed


def _checked_target(target: float) -> float:
    if not 0 <= checks.finite_number("target", target) <= 1:
        raise InputError(f"target is a share from 0 to 1, such as 0.95. Got {target}.")
    return target


def _needs(
    chats: list[ContextManager], probes: ProbesLike | None, examiner: Examiner | None
) -> tuple[list[list[Probe]], list[dict[int, list[list[str]]]]]:
    """For each chat, its probes and the values of its tool calls. Only one of the two is scored."""
    if probes is not None:
        return probes_by_chat(probes, chats), [{} for _ in chats]
    values = [values_needed(chat.all_messages()) for chat in chats]
    if examiner or not any(values):
        cause = "An answerer needs questions" if examiner else "No tool call in these chats reuses an earlier value"
        raise InputError(
            f"{cause}, so there is nothing to score. Pass probes, as in "
            "evaluate(chats, {'What was our booking reference?': 'KX-4471'})."
        )
    return [[] for _ in chats], values
