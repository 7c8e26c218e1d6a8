"""A PDF canvas that shapes text, honours its direction, and never drops a character."""

from collections.abc import Iterator
from datetime import datetime
from importlib.resources import files
from typing import Any, Literal
from unicodedata import category, combining, normalize

from fpdf import FPDF
from fpdf.line_break import Fragment

Colour = tuple[int, int, int]
TEXT_COLOUR, MUTED, RULE_COLOUR, SHADING = (26, 32, 40), (92, 101, 112), (205, 210, 216), (242, 244, 247)
BLUE, RED, AMBER = (0, 114, 178), (184, 52, 24), (150, 92, 0)
MARGIN_MM = 16
_FOOTER_MM = 20
_MAIN_FONT = str(files("fontpkg_ibm_plex_sans_arabic") / "files" / "IBMPlexSansArabic-{}.ttf")
_FALLBACK_FONT = str(files("fontpkg_noto_sans") / "files" / "NotoSans[wdth,wght].ttf")
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"


def line_height_mm(size: float) -> float:
    return size * 0.5


class _ShapingPdf(FPDF):
    def _parse_chars(self, text: str, markdown: bool, **more: Any) -> Iterator[Fragment]:
        """fpdf2 shapes each side of a vowel mark apart, which leaves Arabic letters unjoined."""
        runs: list[Fragment] = []
        for run in super()._parse_chars(text, markdown, **more):
            edge = [*runs[-1].characters[-1:], *run.characters[:1]] if runs else []
            if any(combining(each) or each in _JOINERS for each in edge) and run.font is runs[-1].font:
                runs[-1].characters += run.characters
            else:
                runs.append(run)
        return iter(runs)


class PdfCanvas:
    """Lengths are in millimetres and type sizes in points. `y` is where the next block goes."""

    def __init__(self, *, landscape: bool, created: datetime) -> None:
        self.pdf = pdf = _ShapingPdf("L" if landscape else "P", format="A4")
        pdf.set_creation_date(created)
        pdf.set_auto_page_break(False)
        pdf.alias_nb_pages(None)  # type: ignore[arg-type]  # Else fpdf2 would replace {nb} in a name.
        pdf.c_margin = 0
        pdf.add_font("main", "", _MAIN_FONT.format("Regular"))
        pdf.add_font("main", "B", _MAIN_FONT.format("SemiBold"))
        self.width = pdf.w - 2 * MARGIN_MM
        self.has_escapes = False
        """Whether any character was written as its code."""
        self._widths: dict[tuple[str, float, bool], float] = {}
        self.new_page()

    def new_page(self) -> None:
        self.pdf.add_page()
        self.y: float = MARGIN_MM

    def fits(self, height: float) -> bool:
        return self.y + height <= self.pdf.h - _FOOTER_MM

    def make_room(self, height: float) -> None:
        if not self.fits(height):
            self.new_page()

    def printable(self, text: str) -> str:
        """A control character, or one that no font has, is written as its code, such as [U+4E2D]."""
        if text.isascii() and text.isprintable():
            return text
        return "".join(map(self._printable_character, normalize("NFC", text)))

    def measure(self, text: str, size: float, bold: bool = False) -> float:
        """Returns the width of text that has been through `printable`."""
        if (text, size, bold) not in self._widths:
            self._select_font(text, size, bold)
            self._widths[text, size, bold] = self.pdf.get_string_width(text)
        return self._widths[text, size, bold]

    def wrap(self, text: str, width: float, size: float, bold: bool = False) -> list[str]:
        """Splits text into printable lines, in reading order. Only a word longer than a line is split."""
        lines: list[str] = []
        used, space = 0.0, self.measure(" ", size, bold)
        for word in self.printable(text).split(" "):
            for piece in self._split_long_word(word, width, size, bold):
                length = self.measure(piece, size, bold)
                if lines and used + space + length <= width + 0.01:
                    lines[-1], used = f"{lines[-1]} {piece}", used + space + length
                else:
                    lines.append(piece)
                    used = length
        return lines

    def draw_line(
        self,
        line: str,
        x: float,
        y: float,
        width: float,
        size: float,
        *,
        bold: bool = False,
        colour: Colour = TEXT_COLOUR,
        align: Literal["L", "C", "R"] = "L",
    ) -> None:
        """Draws one line of text that has been through `printable`."""
        self._select_font(line, size, bold)
        self.pdf.set_text_color(*colour)
        self.pdf.set_xy(x, y)
        self.pdf.cell(width, line_height_mm(size), line, align=align)

    def paragraph(
        self, text: str, size: float = 9, *, bold: bool = False, colour: Colour = TEXT_COLOUR
    ) -> None:
        for line in self.wrap(text, self.width, size, bold):
            self.make_room(line_height_mm(size))
            self.draw_line(line, MARGIN_MM, self.y, self.width, size, bold=bold, colour=colour)
            self.y += line_height_mm(size)
        self.y += 1

    def heading(self, text: str, following: float = 18) -> None:
        """Draws a heading, on a new page unless `following` millimetres fit below it."""
        self.y += 5
        self.make_room(line_height_mm(11.5) + following)
        self.paragraph(text, 11.5, bold=True)

    def box(self, x: float, y: float, width: float, height: float, colour: Colour) -> None:
        with self.pdf.local_context(fill_color=colour):
            self.pdf.rect(x, y, width, height, "F")

    def rule(self, y: float, x: float = MARGIN_MM, width: float | None = None) -> None:
        self.box(x, y - 0.08, width or self.width, 0.16, RULE_COLOUR)

    def finish(self, footer: str) -> bytes:
        pdf, pages = self.pdf, self.pdf.pages_count
        for number in range(1, pages + 1):
            pdf.page = number
            pdf.current_font_is_set_on_page = False
            y = pdf.h - _FOOTER_MM + 5
            self.rule(y - 1)
            self.draw_line(
                self.wrap(footer, self.width - 30, 7.5)[0], MARGIN_MM, y, self.width, 7.5, colour=MUTED
            )
            self.draw_line(
                f"Page {number} of {pages}", MARGIN_MM, y, self.width, 7.5, colour=MUTED, align="R"
            )
        return bytes(pdf.output())

    def _has_glyph(self, font: str, character: str) -> bool:
        if font not in self.pdf.fonts:  # The fallback font is large, and most reports never need it.
            self.pdf.add_font(font, "", _FALLBACK_FONT)
            self.pdf.set_fallback_fonts([font], exact_match=False)
        return ord(character) in self.pdf.fonts[font].cmap  # type: ignore[union-attr]

    def _printable_character(self, character: str) -> str:
        if category(character) == "Zs":
            return " "
        shown = character.isprintable() or character in _JOINERS
        if shown and (self._has_glyph("main", character) or self._has_glyph("fallback", character)):
            return character
        self.has_escapes = True
        return f"[U+{ord(character):04X}]"

    def _select_font(self, text: str, size: float, bold: bool) -> None:
        """Selects one font for the whole line if possible, so that an accent stays on its letter."""
        plain = text.isascii()
        main = plain or all(self._has_glyph("main", each) for each in text)
        fallback = not main and all(self._has_glyph("fallback", each) for each in text)
        self.pdf.set_font("fallback" if fallback else "main", "B" if bold and not fallback else "", size)
        self.pdf.set_text_shaping(not plain)

    def _split_long_word(self, word: str, width: float, size: float, bold: bool) -> Iterator[str]:
        if self.measure(word, size, bold) <= width + 0.01:
            yield word
            return
        start, used = 0, 0.0
        for index, character in enumerate(word):
            length = self.measure(character, size, bold)
            if used + length > width and index > start and not combining(character):
                yield word[start:index]
                start, used = index, 0.0
            used += length
        yield word[start:]
