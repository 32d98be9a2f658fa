"""The pieces of a page. Each takes plain text and escapes it, so that nothing from a user's file becomes markup."""

import base64
import io
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, NewType

from matplotlib.figure import Figure

Html = NewType("Html", str)

# Sharp on a dense screen at the width of a column.
_DPI = 160
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 60rem; margin: auto;
  padding: 1rem 1rem 4rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; line-height: 1.25 }
h2 { margin-top: 2.4rem; border-bottom: 1px solid #d5dae1 }
p, li { max-width: 46rem }
nav a { display: inline-block; margin-right: 1.2rem; color: #0062a0 }
.table { overflow-x: auto; margin: 1rem 0 }
table { border-collapse: collapse; overflow-wrap: break-word; font-size: .95rem }
th, td { padding: .25rem .6rem; text-align: left; vertical-align: top; border-bottom: 1px solid #e4e8ed }
th { background: #f3f5f8 }
.number { text-align: right; font-variant-numeric: tabular-nums }
td.number { white-space: nowrap }
.figures { display: flex; flex-wrap: wrap; gap: 1rem 2rem }
figure { margin: 0; max-width: 100% }
img { width: 100%; height: auto }
figcaption { font-size: .9rem; color: #4c5766 }
pre { white-space: pre-wrap; background: #f3f5f8; padding: .6rem; font-size: .9rem }
@media print { nav { display: none } figure, tr { break-inside: avoid } }
"""


def page(title: str, sections: Mapping[str, Sequence[Html]]) -> str:
    """A whole document of the sections that are not empty. It runs no script and fetches nothing."""
    shown = [(name, "\n".join(parts)) for name, parts in sections.items() if parts]
    links = "".join(f'<a href="#s{i}">{escape(name)}</a>' for i, (name, _) in enumerate(shown))
    body = "\n".join(f'<h2 id="s{i}">{escape(name)}</h2>\n{parts}' for i, (name, parts) in enumerate(shown))
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(title)}</title>
<style>{_STYLE}</style>
<h1>{escape(title)}</h1>
<nav>{links}</nav>
{body}
</html>
"""


def text(words: str, tag: str = "p") -> Html:
    return Html(f"<{tag}>{escape(words)}</{tag}>")


def bullets(items: Iterable[str]) -> Html:
    return Html(f"<ul>{''.join(text(item, 'li') for item in items)}</ul>")


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> Html:
    """A column of numbers is set to the right."""
    rows = list(rows)
    aligned = [' class="number"' * all(map(_is_number, column)) for column in zip(*rows, strict=True)]

    def line(cells: Sequence[Any], tag: str) -> str:
        cells = [f"<{tag}{how}>{escape(shown(cell))}</{tag}>" for cell, how in zip(cells, aligned, strict=False)]
        return f"<tr>{''.join(cells)}</tr>\n"

    return Html(
        f'<div class="table"><table>{line(header, "th")}{"".join(line(row, "td") for row in rows)}</table></div>'
    )


def figures(*captioned: tuple[Figure, str]) -> Html:
    """Side by side where there is room."""
    return Html(f'<div class="figures">{"".join(_figure(*each) for each in captioned)}</div>')


def shown(value: Any) -> str:
    """A measurement to four digits."""
    if not _is_number(value) or isinstance(value, numbers.Integral):
        return str(value)
    if math.isnan(value):
        return "–"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _figure(figure: Figure, caption: str) -> str:
    figure.savefig(image := io.BytesIO(), format="png", dpi=_DPI, metadata={"Software": None})
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    return (
        f'<figure style="width: {5.6 * figure.get_figwidth():.1f}rem"><img src="{source}" alt="{escape(caption)}">'
        f"{text(caption, 'figcaption')}</figure>"
    )
