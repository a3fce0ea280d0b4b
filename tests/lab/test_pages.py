import subprocess
import sys
from itertools import combinations

import pytest
from matplotlib.colors import to_rgba

from mosaic import Message, define_lens
from mosaic.display.markup import LOOKS
from mosaic.lab.evaluation import evaluate
from mosaic.lab.timeline import replay
from tests.display.support import Page
from tests.lab.chats import FACTS, chat_of, run, talk


def legend_of(axes):
    return {text.get_text() for text in axes.get_legend().get_texts()}


def test_the_timeline_shows_each_move_and_each_messages_form():
    played = replay(chat_of(talk()), limit=1500, recall=False)
    upper, lower = played.plot().axes
    moves = next(line for line in upper.lines if line.get_label() == "window moves")
    assert list(moves.get_xdata()) == sorted(set(played.left.values()))
    first_message = [tuple(colour) for colour in lower.images[0].get_array()[0]]
    is_whole = [colour == pytest.approx(to_rgba(LOOKS["history"].colour)) for colour in first_message]
    assert is_whole == [call < played.left[0] for call in range(80)]
    assert f"call {played.left[0]}: " in Page(played).text
    assert {"whole", "shortened"} <= legend_of(replay(chat_of(run()), limit=2000).plot().axes[1])


def test_the_trade_off_has_a_line_for_each_series_beside_today_and_marks_the_recommended():
    result = evaluate(
        chat_of(talk()), FACTS, limits=[600, 2000], grid={"recall": [True, False]}, target=0.3, progress=False
    )
    risk, cost = ({line.get_label(): list(line.get_ydata()) for line in axes.lines} for axes in result.plot().axes)
    drawn = risk["Mosaic, recall=True"] + risk["Mosaic, recall=False"] + risk["plain trimming"]
    assert drawn == [row["remembered"] for row in result.rows]
    assert (risk["recommended"], cost["today"][0]) == ([1], result.today["billed"])
    text = Page(result).text
    assert f"Mosaic, recall=True ← recommended {result.best['limit']:,} 100% (34.2–100%)" in text
    assert "saved today – 100%" in text


def test_no_label_of_a_crowded_plot_covers_another():
    grid = {"system": ["Be brief, and answer in the user's own language.", "Hi."], "recall": [True, False]}
    figure = evaluate(chat_of(talk(3)), FACTS, limits=range(1250, 9000, 625), grid=grid, progress=False).plot()
    figure.draw_without_rendering()
    labels = [*figure.legends[0].get_texts()]
    for axes in figure.axes:
        labels += [*axes.get_xticklabels(), axes.xaxis.label, axes.yaxis.label]
    boxes = [label.get_window_extent() for label in labels]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(box.x0 >= 0 and box.x1 <= figure.bbox.x1 for box in boxes)


@pytest.mark.parametrize("given", ['"><script>x</script>', r"$\frac$ a\ud83d", "予約番号"])
def test_users_text_is_text_on_both_pages(given, tmp_path):
    ctx = chat_of([Message("user", f"{given} is mine"), *talk(20)[1:]])
    grid = {"lens": [define_lens(given, messages={"last": 2})]}
    for result in replay(ctx, limit=400), evaluate(ctx, {"Whose?": given}, limits=[400], grid=grid, progress=False):
        page = Page(result)
        assert given in page.text
        assert [name for name, _ in page.elements if name in ("script", "img")] == ["img"]
        assert page.html in result.save(tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_smallest_results_have_pages():
    greeting = chat_of([Message("assistant", "Hello.")])
    assert "1 call at a limit of 8,000" in Page(replay(greeting)).text
    assert "refuses calls" in Page(evaluate(chat_of(talk(3)), FACTS, limits=[5], progress=False)).text


def test_without_matplotlib_a_result_still_prints_and_a_plot_names_the_remedy(monkeypatch):
    played = replay(chat_of(talk(3)))
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in Page(played).text
    with pytest.raises(ModuleNotFoundError, match="pip install matplotlib"):
        played.plot()


def test_the_lab_imports_its_libraries_on_first_use():
    program = "import sys, mosaic.lab; print({'genai_prices', 'matplotlib', 'pandas', 'tqdm'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
