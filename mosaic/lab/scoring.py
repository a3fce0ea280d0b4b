"""One setting's figures, gathered chat by chat."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mosaic.chat.state import ChatState
from mosaic.compiler.reporting.report import normalized
from mosaic.errors import BudgetError, MosaicError
from mosaic.lab.answers import Examiner
from mosaic.lab.billing import Bill
from mosaic.lab.grid import TODAY, Setting
from mosaic.lab.needs import CallNeeds, Need
from mosaic.lab.players import Player, Sent
from mosaic.lab.prices import PriceList
from mosaic.lab.probes import Probe, text_of
from mosaic.lab.recording import Recording
from mosaic.lab.shares import Share, cases_needed
from mosaic.lab.usage import Observed
from mosaic.values.text import one_line


class Trial(NamedTuple):
    """One chat, and all that each setting is tried on. Each probe has the state of the chat in which it is asked."""

    chat: int
    recording: Recording
    observed: Sequence[Observed | None]
    probes: Sequence[tuple[Probe, ChatState]]
    needs: CallNeeds


class Tally:
    """`outcomes` has a dict for each probe or tool call that was scored, and `error` the first failure."""

    def __init__(self, setting: Setting, prices: PriceList, examiner: Examiner | None) -> None:
        self.setting = setting
        self._prices = prices
        self._examiner = examiner
        self.outcomes: list[dict[str, Any]] = []
        self.error: str | None = None
        self._sums: Counter[str] = Counter()

    def add(self, trial: Trial, advance: Callable[[], object]) -> None:
        """Play one chat. Its probes come last, so that they find the summary that the chat would have by then."""
        player = self.setting.player(trial.recording)
        bill = Bill(self._prices, as_recorded=self.setting.method == TODAY)
        for call, (state, reply) in enumerate(trial.recording.calls):
            if sent := self._send(player, state):
                charge = bill.charge(sent, reply, trial.observed[call])
                self._sums.update(charge._asdict() | {"cost": charge.cost or 0, "calls": 1})
            for need in trial.needs.by_reply.get(state.messages.end, ()):
                self._note(trial.chat, call=call, **_call_outcome(need, trial.needs, sent))
            advance()
        for probe, state in trial.probes:
            self._note(trial.chat, **self._probe_outcome(probe, self._send(player, state)))
            advance()

    def row(self, target: float) -> dict[str, Any]:
        """The setting's figures. Tokens are means for a call that was sent, and the cost is that of all the chats."""
        row = self._names | self._remembered(target).columns("remembered")
        if quoted := self._scores("quoted"):
            row |= Share.of(quoted).columns("quoted")
        if correct := self._scores("correct"):
            row |= Share.of(correct).columns("correct")
        row |= {key: self._sums[key] / max(self._sums["calls"], 1) for key in ("tokens", "cached", "billed")}
        return row | {"cost": self._sums["cost"] if self._prices.usual else None, "refused": self._sums["refused"]}

    def _remembered(self, target: float) -> Share:
        """The score of all cases, or that of the calls that quote if it is lower. Many easy ids must not hide those."""
        overall = Share.of(self._scores("remembered"))
        scores = self._scores("quoted")
        if not scores:
            return overall
        quoted = Share.of(scores)
        if quoted.mean >= overall.mean and len(scores) < cases_needed(target):
            return overall  # the wide interval of so few would rule out every setting
        return Share(*map(min, overall, quoted))

    def _scores(self, name: str) -> list[float]:
        return [outcome[name] for outcome in self.outcomes if outcome.get(name) is not None]

    @property
    def _names(self) -> dict[str, Any]:
        return {"method": self.setting.method, "limit": self.setting.limit, **self.setting.labels}

    def _send(self, player: Player, state: ChatState) -> Sent | None:
        try:
            return player.send(state)
        except BudgetError as error:
            self._sums["refused"] += 1
            self.error = self.error or str(error)
            return None

    def _probe_outcome(self, probe: Probe, sent: Sent | None) -> dict[str, Any]:
        missing = probe.missing(normalized(text_of(sent.messages)) if sent else "")
        outcome = {"question": probe.question, "remembered": 1 - len(missing) / len(probe.needs), "missing": missing}
        if not self._examiner:
            return outcome
        if not sent:
            return outcome | {"answer": None, "correct": 0.0}
        try:
            return outcome | self._examiner.examine(probe, sent.messages)
        except Exception as error:
            # A whole chat may be too long for the model, and each client says so with an error of its own.
            if self.setting.method != TODAY or isinstance(error, MosaicError):
                raise
            self.error = self.error or one_line(f"{type(error).__name__}: {error}", 200)
            return outcome | {"answer": None, "correct": None}

    def _note(self, chat: int, **outcome: Any) -> None:
        self.outcomes.append({**self._names, "chat": chat, **outcome})


def _call_outcome(need: Need, needs: CallNeeds, sent: Sent | None) -> dict[str, Any]:
    missing = needs.missing([*need.values, *need.quotes], sent.messages if sent else ())
    quoted = float(set(missing).isdisjoint(need.quotes)) if need.quotes else None
    return {"remembered": float(not missing), "quoted": quoted, "missing": missing}
