"""A figure that finds a font for names in other scripts, such as Chinese."""

from functools import cache

from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.text import Text


class FigureOfAnyScript(Figure):
    """Where its own font lacks a character, a text falls back on an installed font that has it."""

    def draw(self, renderer: RendererBase) -> None:
        ticks = [label for ax in self.axes for label in ax.get_xticklabels() + ax.get_yticklabels()]
        for text in {*ticks, *self.findobj(Text)}:
            if not (words := text.get_text()).isascii():
                own = get_font(findfont(text.get_fontproperties()))
                lacking = (letter for letter in words if not own.get_char_index(ord(letter)))
                families = [*text.get_fontfamily(), *filter(None, map(_family_with, lacking))]
                text.set_fontfamily(list(dict.fromkeys(families)))
        super().draw(renderer)


@cache
def _family_with(letter: str) -> str | None:
    # Matplotlib's last resort has a box for every character.
    fonts = (font for font in fontManager.ttflist if not font.name.startswith("Last Resort"))
    plain = (font for font in fonts if font.style == "normal" and letter.isprintable())
    return next((f.name for f in plain if get_font(f.fname).get_char_index(ord(letter))), None)
