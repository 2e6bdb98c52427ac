import io

import pytest
from matplotlib import font_manager

from biozoo.plot import fonts, style

NAMES = ["猫", "고양이", "ねこ $x$"]


def draw_names():
    """Render `NAMES` as a title, tick labels and a legend, which warns of missing glyphs. Return the tick labels."""
    figure, (axes,) = style.create_panels(1, 1, (3, 3), NAMES[0])
    style.set_name_ticks(axes.xaxis, NAMES)
    style.set_labels(axes, NAMES[1])
    style.add_legend(figure, {name: axes.plot([0, 1])[0] for name in NAMES})
    figure.savefig(io.BytesIO(), dpi=30)
    return [label.get_text() for label in axes.get_xticklabels()]


@pytest.mark.skipif(not any("CJK" in name for name in font_manager.get_font_names()), reason="needs a CJK font")
def test_names_use_an_installed_font_that_has_their_glyphs():
    assert draw_names() == NAMES


def test_names_are_escaped_without_such_a_font(monkeypatch):
    monkeypatch.setattr(fonts, "_find_family", lambda code: None)
    assert draw_names() == [r"\u732b", r"\uace0\uc591\uc774", r"\u306d\u3053 $x$"]
