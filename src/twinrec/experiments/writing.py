"""From a `Page` to one HTML file, and to its tables and plots as files of their own."""

import base64
import re
from pathlib import Path

from twinrec.errors import require_extra
from twinrec.experiments.page import Page, Table
from twinrec.files import explaining_failure, write_text

_LATEX = {"\\": r"\textbackslash{}", "~": r"\~{}", "^": r"\^{}", "±": r"$\pm$", "<": "$<$"}
_LATEX |= {"−": "$-$", "λ": r"$\lambda$", "β": r"$\beta$", "γ": r"$\gamma$", "τ": r"$\tau$"}
_LATEX |= {"⁺": "$^+$"} | {each: f"\\{each}" for each in "&%$#_{}"}


def require_libraries(command: str) -> None:
    require_extra(command, "experiments", "jinja2", "matplotlib")


def write_page(page: Page, path: Path, pieces: Path | None) -> None:
    """`pieces` is the folder for the SVG, Markdown and LaTeX files."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    from twinrec.experiments.plots import draw

    plots = [plot for section in page.sections for plot in section.plots]
    drawn = {plot.name: draw(plot, page.label) for plot in plots}
    if pieces:
        with explaining_failure(pieces):
            pieces.mkdir(parents=True, exist_ok=True)
        for name, svg in drawn.items():
            write_text(pieces / f"{name}.svg", svg.decode())
        for table in (table for section in page.sections for table in section.tables):
            caption = " ".join(filter(None, [captioned(table.title, page.label) + ".", table.note]))
            write_text(pieces / f"{table.name}.md", markdown(table, caption))
            write_text(pieces / f"{table.name}.tex", latex(table, caption))
    templates = Environment(
        loader=PackageLoader("twinrec.experiments", ""), autoescape=True, undefined=StrictUndefined
    )
    images = {name: base64.b64encode(svg).decode() for name, svg in drawn.items()}
    html = templates.get_template("report.html").render(
        page=page, images=images, captioned=captioned
    )
    write_text(path, html)


def captioned(title: str, label: str) -> str:
    return f"{title} ({label})" if label else title


def markdown(table: Table, caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_|<>\[\]]", r"\\\g<0>", text)

    rows = [[escaped(cell) for cell in row] for row in table.rows]
    for row, column in table.bold:
        rows[row][column] = f"**{rows[row][column]}**"
    rule = ["---", *["---:"] * (len(table.header) - 1)]
    lines = [f"| {' | '.join(row)} |" for row in (map(escaped, table.header), rule, *rows)]
    return "\n".join([escaped(caption), "", *lines, ""])


def latex(table: Table, caption: str) -> str:
    """Needs the booktabs package."""
    escapes = str.maketrans(_LATEX)
    header, *rows = (
        [cell.translate(escapes) for cell in row] for row in (table.header, *table.rows)
    )
    for row, column in table.bold:
        rows[row][column] = rf"\textbf{{{rows[row][column]}}}"
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption.translate(escapes)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            r"\toprule",
            " & ".join(header) + r" \\",
            r"\midrule",
            *(" & ".join(row) + r" \\" for row in rows),
            r"\bottomrule",
            r"\end{tabular}",
            "\\end{table}\n",
        ]
    )
