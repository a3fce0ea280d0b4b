"""`Evaluation`: the saving against today, its risk, and the setting that the evidence supports."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

from mosaic.display.markup import Node
from mosaic.errors import InputError
from mosaic.lab.grid import MOSAIC, TRIMMING
from mosaic.lab.pages import forgotten, settings_table
from mosaic.lab.prices import PriceList
from mosaic.lab.result import Result, money
from mosaic.lab.scoring import Tally
from mosaic.lab.shares import bound_for, cases_needed, percent, with_interval
from mosaic.lab.usage import Observed
from mosaic.values import checks
from mosaic.values.text import aligned, counted, legible

if TYPE_CHECKING:
    from mosaic.lab.plots import Plot

_SCORES = ("remembered", "quoted", "correct")
_LEAST_SAVING = 0.01
_WORTHWHILE_SAVING = 0.1
_LEAST_HIDDEN = 100  # fewer tokens than this are not worth a sentence


class Evidence(NamedTuple):
    """What an evaluation rests on. `noun` names its cases, and `observed` has the calls of chats that record usage."""

    chats: int
    calls: int
    noun: str
    are_own_probes: bool
    observed: Sequence[Observed]
    prices: PriceList


class Evaluation(Result):
    """What each setting saves and risks, as `evaluate` returns it. Print it, or show it in a notebook.

    Attributes:
        rows: A dict for each setting: `method`, `limit`, the grid's values, the scores, the mean `tokens`, `cached`
            and `billed` of a call, the `cost` of all calls, the share of today's bill that is `saved`, and how many
            requests were `refused`. The scores are `remembered`, `quoted` if tool calls quote text, and `correct` if
            there was an answerer. Each has its 95% interval, as in `remembered_low` and `remembered_high`.
        today: The same for the chats as they were sent: uncut, or as their recorded usage shows. If that shows that
            they were cut, the scores are None, since what was left out is not known.
        outcomes: A dict for each probe or tool call under each setting, with what was `missing`.
        target: The share that a setting must reach to be `best`.
    """

    def __init__(self, tallies: Sequence[Tally], target: float, evidence: Evidence) -> None:
        *self._tallies, self._whole_tally = tallies
        self._evidence = evidence
        self.target = target
        self.rows = [tally.row(target) for tally in self._tallies]
        self.outcomes = [outcome for tally in self._tallies for outcome in tally.outcomes]
        self._cases = len(self._whole_tally.outcomes)
        self._score = "correct" if "correct" in self.rows[0] else "remembered"
        self._whole = self._whole_tally.row(target)
        self._bill = "billed" if self._whole["cost"] is None else "cost"
        for row in (*self.rows, self._whole):
            # A setting that refuses calls is not billed for them, which is no saving.
            row["saved"] = None if row["refused"] else 1 - row[self._bill] / (self._whole[self._bill] or 1)
        self.today = dict(self._whole)
        if any(call.is_cut for call in evidence.observed):
            self.today |= {key: None for key in self.today if key.startswith(_SCORES)}

    @property
    def best(self) -> dict[str, Any] | None:
        """The row of the recommended setting, which is `cheapest(target)`, or None if no setting can be recommended."""
        return self.cheapest(self.target)

    def cheapest(self, target: float) -> dict[str, Any] | None:
        """Find Mosaic's cheapest setting that refuses no call, and whose score's lower bound meets a target.

        Your own probes, if they are too few for any bound to meet the target, are taken as a checklist: the score
        itself must then meet it.

        Args:
            target: The share, from 0 to 1, that must be remembered or, with an answerer, answered rightly.

        Returns:
            That setting's dict from `rows`, or None if there is none.

        Raises:
            InputError: If `target` is not a number from 0 to 1.
        """
        return _cheapest(self._meeting(MOSAIC, checked_target(target)))

    def __str__(self) -> str:
        header, *lines = self._table()
        return legible("\n".join([self._title, *self._notes, *aligned([header, *lines], range(1, len(header)))]))

    def __repr__(self) -> str:
        return f"<Evaluation: {legible(self._title)}>"

    def _usable(self, method: str) -> list[dict[str, Any]]:
        return [row for row in self.rows if row["method"] == method and not row["refused"]]

    def _meeting(self, method: str, target: float) -> list[dict[str, Any]]:
        rows = [row for row in self._usable(method) if row[self._score] >= target - 1e-9]
        if self._evidence.are_own_probes and self._cases < cases_needed(target):
            return rows
        return [row for row in rows if self._tally_of(row).row(target)[f"{self._score}_low"] >= bound_for(target)]

    def _closest(self, method: str) -> dict[str, Any] | None:
        """A method's cheapest row that meets the target, or else the cheapest of those with the highest score."""
        usable = self._usable(method)
        highest = max((row[self._score] for row in usable), default=0)
        return _cheapest(self._meeting(method, self.target) or [row for row in usable if row[self._score] == highest])

    def _tally_of(self, row: dict[str, Any]) -> Tally:
        return next(tally for tally, own in zip(self._tallies, self.rows, strict=True) if own is row)

    def _described(self, row: dict[str, Any]) -> str:
        labels = self._tally_of(row).setting.labels
        return ", ".join([f"limit={row['limit']}", *(f"{key}={label}" for key, label in labels.items())])

    @property
    def _is_too_little(self) -> bool:
        return self._cases < cases_needed(self.target)

    @property
    def _title(self) -> str:
        goal = f"the target of {self.target * 100:g}%"
        if self._is_too_little:
            cases = counted(self._cases, self._evidence.noun)
            return f"Too little to tell: {cases}, and {goal} needs {cases_needed(self.target)}"
        if not (best := self.best):
            return f"No setting is shown to meet {goal}"
        return f"{self._described(best)} {self._saving(best)}, with {percent(best[self._score])} {self._score}"

    @property
    def _facts(self) -> list[str]:
        evidence = self._evidence
        return [
            counted(evidence.chats, "chat"),
            counted(evidence.calls, "model call"),
            counted(self._cases, evidence.noun),
        ]

    @property
    def _notes(self) -> list[str]:
        notes = [
            self._about_today(),
            self._about_whole_answers(),
            self._verdict(MOSAIC),
            self._about_least_limit(),
            self._about_safest_saving(),
            self._verdict(TRIMMING),
            self._about_hidden_tokens(),
            self._evidence.prices.note,
        ]
        return [note for note in notes if note]

    def _saving(self, row: dict[str, Any]) -> str:
        """What a setting does to today's bill, as in "saves $12.30 (41%)"."""
        share = f"{abs(row['saved']):.0%}"
        if abs(row["saved"]) < _LEAST_SAVING:
            return "saves nothing"
        if row["cost"] is None:
            return f"saves {share} of billed tokens" if row["saved"] > 0 else f"is billed {share} more than today"
        amount = self._money(abs(self.today["cost"] - row["cost"]))
        return f"saves {amount} ({share})" if row["saved"] > 0 else f"costs {amount} ({share}) more than today"

    def _money(self, amount: float) -> str:
        return self._evidence.prices.currency + money(amount)

    def _about_today(self) -> str:
        bill = f"{self.today['billed']:,.0f} billed tokens a call"
        if self.today["cost"] is not None:
            bill = f"{self._money(self.today['cost'])} in all, and {bill}"
        if not self._evidence.observed:
            return f"Today, taken to be uncut: {bill}."
        if cut := sum(call.is_cut for call in self._evidence.observed):
            return f"Today, as recorded: {bill}. {counted(cut, 'call')} had less than the whole chat."
        return f"Today, as recorded: {bill}."

    def _about_whole_answers(self) -> str | None:
        if self._whole_tally.error:
            return f"The answerer failed on a whole chat. {self._whole_tally.error}"
        if self._score != "correct":
            return None
        if not self._evidence.are_own_probes:
            return "The model wrote the probes. Only those that it answers rightly from the whole chat are counted."
        return f"With the whole chat, {with_interval(self._whole, 'correct')} of the answers are correct."

    def _verdict(self, method: str) -> str | None:
        """A method's saving and its risk, under the setting that does best."""
        name = method[0].upper() + method[1:]
        row = self._closest(method)
        if row is None:
            last = next(tally for tally in reversed(self._tallies) if tally.setting.method == method)
            return f"{name} refuses calls under every setting. {last.error}"
        if self._is_too_little and not self._evidence.are_own_probes:  # any limit named here would pass for advice
            return None
        outcomes = self._tally_of(row).outcomes
        score = self._score
        noun = self._evidence.noun
        if row.get("quoted") == row[score] < 1:
            score = "quoted"
            noun = "quoting tool call"
        scores = [outcome[score] for outcome in outcomes if outcome[score] is not None]
        missed = sum(one < 1 for one in scores)
        if not self._meeting(method, self.target):
            name += ", at its best,"
        risk = f"{missed:,} of {counted(len(scores), noun)} missed, so {with_interval(row, self._score)} {self._score}"
        return f"{name} with {self._described(row)} {self._saving(row)}. Its risk: {risk}."

    def _about_least_limit(self) -> str | None:
        """A model's window may be too small for the cheapest setting, which is often the one that cuts nothing."""
        least = min(self._meeting(MOSAIC, self.target), key=lambda row: row["limit"], default=None)
        if least is None or not self.best or least["limit"] == self.best["limit"]:
            return None
        return f"The target is met from {self._described(least)}, but that {self._saving(least)}."

    def _about_safest_saving(self) -> str | None:
        """If the setting that does best saves little, what a real saving would risk."""
        closest = self._closest(MOSAIC)
        saving = [row for row in self._usable(MOSAIC) if row["saved"] >= _WORTHWHILE_SAVING]
        if self._is_too_little or not closest or not saving or closest["saved"] >= _WORTHWHILE_SAVING:
            return None
        row = max(saving, key=lambda row: (row[self._score], row["saved"]))
        risk = f"{with_interval(row, self._score)} {self._score}"
        return f"The safest way to save a tenth or more is {self._described(row)}. It {self._saving(row)}, at {risk}."

    def _about_hidden_tokens(self) -> str | None:
        if not self._evidence.observed:
            return None
        hidden = median(call.hidden for call in self._evidence.observed)
        if hidden < _LEAST_HIDDEN:
            return None
        return (
            f"The recorded usage shows about {hidden:,.0f} tokens a call that the chats lack, such as system text and "
            "tools. Every row is billed for them. Add them to the limit in your application."
        )

    def _table(self) -> list[list[str]]:
        """The header, today's line, and a line for each setting."""
        keys = [
            key for key in ("limit", *_SCORES, "tokens", "cached", "billed", "cost", "saved") if key in self.rows[0]
        ]
        if self._bill != "cost":
            keys.remove("cost")
        if any(row["refused"] for row in self.rows):
            keys.append("refused")
        names = [tally.setting.series for tally in (self._whole_tally, *self._tallies)]
        rows = zip(names, [self.today, *self.rows], strict=True)
        return [["", *keys], *([name, *(self._cell(row, key) for key in keys)] for name, row in rows)]

    def _cell(self, row: dict[str, Any], key: str) -> str:
        if row.get(key) is None or (key == "saved" and row is self.today):
            return "–"
        if key in _SCORES:
            return with_interval(row, key)
        if key == "cost":
            return self._money(row[key])
        if key == "saved":
            return f"{round(row[key] * 100)}%"
        return f"{row[key]:,.0f}"

    def _plot(self) -> Plot:
        from mosaic.lab.plots import trade_off

        series: dict[str, list[dict[str, Any]]] = {}
        for tally, row in zip(self._tallies, self.rows, strict=True):
            series.setdefault(tally.setting.series, []).append(row)
        return trade_off(series, self.today, self._recommended, self._score, self._bill, self.target)

    @property
    def _recommended(self) -> dict[str, Any] | None:
        return None if self._is_too_little else self.best

    def _details(self) -> Node:
        marked = self._recommended
        best_line = next((line for line, row in enumerate(self.rows, 1) if row is marked), None)
        table = settings_table(self._table(), best_line)
        closest = self._closest(MOSAIC)
        if closest is None or not self._verdict(MOSAIC):
            return table
        return table, forgotten(self._described(closest), self._tally_of(closest).outcomes)


def checked_target(target: float) -> float:
    if not 0 <= checks.finite_number("target", target) <= 1:
        raise InputError(f"target is a share from 0 to 1, such as 0.95. Got {target}.")
    return target


def _cheapest(rows: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    return min(rows, key=lambda row: (row["billed"], row["limit"]), default=None)
