"""One chat compiled several ways."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Generic, TypeVar, Unpack

from mosaic.compiler.prompt import Prompt
from mosaic.context.manager import ContextManager
from mosaic.context.requests import CompileKeywords
from mosaic.display.comparison_page import comparison_page, losses, sections_in
from mosaic.display.markup import save_page
from mosaic.errors import BudgetError, InputError
from mosaic.lenses import LensLike, as_lens
from mosaic.values import checks
from mosaic.values.text import aligned, one_line

K = TypeVar("K", bound=str | int)
_NO_LIMIT = 10**9


@dataclass(frozen=True, repr=False)
class Comparison(Generic[K]):
    """One chat compiled several ways, as `compare` and `sweep` return it. Print it, or show it in a notebook.

    Attributes:
        title: The heading of its page.
        prompts: Each `Prompt`, by its lens's name (from `compare`) or by its limit (from `sweep`).
        errors: Under the same kind of key, the `BudgetError` of each way whose required parts did not fit. Such a way
            is not in `prompts`.
    """

    title: str
    prompts: dict[K, Prompt]
    errors: dict[K, BudgetError]

    def why(self, text: str) -> str:
        """Say for each prompt where a text is, or why it is not there.

        Args:
            text: Words from a message, slot or chunk. Case and spacing do not matter.

        Returns:
            A line for each prompt: its key, and the first line of its `Report.why`.

        Raises:
            InputError: If `text` is blank, or not a string.
        """
        answers = ((key, prompt.report.why(text).splitlines()[0]) for key, prompt in self.prompts.items())
        return "\n".join(f"{key}: {answer}" for key, answer in answers)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the page as one HTML file that needs nothing else.

        Args:
            path: Where to write. A file that is already there is replaced.

        Returns:
            The path of the file.

        Raises:
            InputError: If the file cannot be written.
        """
        return save_page(path, self.title, self._repr_html_())

    def __str__(self) -> str:
        sections = sections_in(prompt.report for prompt in self.prompts.values())
        rows = [("", "tokens", *sections, "")]
        for key, prompt in self.prompts.items():
            sizes = (str(prompt.report.sections.get(section, 0)) for section in sections)
            lost = losses(prompt.report) if isinstance(key, int) else ""
            rows.append((one_line(str(key), 30), str(prompt.tokens), *sizes, lost))
        lines = aligned(rows, right=range(1, len(sections) + 2)) if self.prompts else []
        return "\n".join([*lines, *(f"{key}: {error}" for key, error in self.errors.items())])

    def __repr__(self) -> str:
        return f"<Comparison of {checks.brief([*self.prompts, *self.errors])}>"

    def _repr_html_(self) -> str:
        return comparison_page(self.title, self.prompts, self.errors)


def compare(
    context: ContextManager, *lenses: LensLike | None, limit: int | None = None, **keywords: Unpack[CompileKeywords]
) -> Comparison[str]:
    """Show what each lens would send, side by side.

    Args:
        context: The chat to compile. It does not change.
        *lenses: The lenses, or dicts with their keys. `None` stands for the default lens.
        limit: The tokens that each request may use. With none, only the lenses cut.
        **keywords: `system`, `question`, `tools`, `response_format`, and options such as `model` and `recall`, which
            `ContextManager.compile` explains.

    Returns:
        The prompts by lens name. A name that repeats gets its lens's number, as in "chat (2)". A lens whose required
        parts do not fit is in `errors`.

    Raises:
        InputError: If there is no lens, or an argument is not usable.
    """
    if not lenses:
        raise InputError("There is nothing to compare. Pass the lenses after the context: compare(ctx, first, second).")
    compile_with = partial(_checked(context).compile, limit=_NO_LIMIT if limit is None else limit, **keywords)
    ways: dict[str, Callable[[], Prompt]] = {}
    for number, lens in enumerate(map(as_lens, lenses), 1):
        name = lens.name
        if name in ways:
            name = f"{name} ({number})"
        ways[name] = partial(compile_with, lens)
    title = "Lenses compared"
    if limit is not None:
        title += f" at {limit} tokens"
    return _compiled(title, ways)


def sweep(
    context: ContextManager, limits: Iterable[int], lens: LensLike | None = None, **keywords: Unpack[CompileKeywords]
) -> Comparison[int]:
    """Compile one lens under several limits, which shows what goes first.

    Args:
        context: The chat to compile. It does not change.
        limits: The limits to try, in tokens, in any order.
        lens: What the requests may see. The default is everything but internal slots.
        **keywords: `system`, `question`, `tools`, `response_format`, and options such as `model` and `recall`, which
            `ContextManager.compile` explains.

    Returns:
        The prompts by limit, from the greatest down. A limit that is too small for the required parts is in `errors`.

    Raises:
        InputError: If there is no limit, or an argument is not usable.
    """
    compile_with = partial(_checked(context).compile, lens, **keywords)
    return _compiled("Sweep over limits", {n: partial(compile_with, limit=n) for n in as_limits(limits)[::-1]})


def as_limits(limits: Iterable[int]) -> list[int]:
    """The limits, checked: each once, from the least up."""
    given = list(limits) if isinstance(limits, Iterable) else []
    if not given:
        raise InputError(f"Expected a list of limits, such as [4000, 2000, 1000]. Got {checks.brief(limits)}.")
    return sorted(set(map(as_limit, given)))


def as_limit(limit: object) -> int:
    """A checked limit as a plain `int`. The whole numbers of numpy and pandas are taken too."""
    if isinstance(limit, Integral) and not isinstance(limit, bool):
        return checks.whole_number("A limit", int(limit))
    return checks.whole_number("A limit", limit)


def _checked(context: ContextManager) -> ContextManager:
    if not isinstance(context, ContextManager):
        raise InputError(f"The first argument must be a ContextManager. Got {checks.brief(context)}.")
    return context


def _compiled(title: str, ways: Mapping[K, Callable[[], Prompt]]) -> Comparison[K]:
    comparison: Comparison[K] = Comparison(title, {}, {})
    for key, compile_prompt in ways.items():
        try:
            comparison.prompts[key] = compile_prompt()
        except BudgetError as error:
            comparison.errors[key] = error
    return comparison
