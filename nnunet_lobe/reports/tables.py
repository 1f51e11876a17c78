"""A table of text, and its forms for the terminal, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, LaTeX would read these as options of the line break before them.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
        "†": r"$\dagger$",
        "“": "``",
        "”": "''",
        "\n": " ",
        "\r": " ",
    }
)


@dataclass(frozen=True)
class Row:
    """`best` numbers the cells to set in bold. A quoted row was not measured here."""

    label: str
    cells: Sequence[str]
    best: frozenset[int] = frozenset()
    quoted: bool = False


@dataclass(frozen=True)
class Section:
    header: Row
    rows: Sequence[Row]


@dataclass(frozen=True)
class Table:
    title: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()

    @property
    def width(self) -> int:
        return max(len(section.header.cells) for section in self.sections)

    def to_markdown(self) -> str:
        def line(row: Row) -> str:
            cells = [f"**{_markdown(cell)}**" if i in row.best else _markdown(cell) for i, cell in enumerate(row.cells)]
            return f"| {' | '.join([_markdown(row.label), *cells])} |"

        blocks = [f"**{_markdown(self.title)}**"]
        for section in self.sections:
            rule = "| :-- |" + " --: |" * len(section.header.cells)
            blocks.append("\n".join([line(section.header), rule, *map(line, section.rows)]))
        return "\n\n".join([*blocks, *map(_markdown, self.notes)]) + "\n"

    def to_latex(self) -> str:
        def line(row: Row) -> str:
            cells = [cell.translate(_LATEX) for cell in row.cells]
            cells = [rf"\textbf{{{cell}}}" if i in row.best else cell for i, cell in enumerate(cells)]
            return " & ".join([row.label.translate(_LATEX), *cells, *[""] * (self.width - len(cells))]) + r" \\"

        lines = [
            r"% Needs \usepackage{booktabs}",
            r"\begin{table*}",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{' '.join([f'{self.title}.', *self.notes]).translate(_LATEX)}}}",
            rf"\begin{{tabular}}{{l{'r' * self.width}}}",
        ]
        for number, section in enumerate(self.sections):
            lines += [r"\midrule" if number else r"\toprule", line(section.header), r"\midrule"]
            lines += map(line, section.rows)
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table*}"]) + "\n"

    def print(self) -> None:
        console = Console()
        console.print(Text(self.title, "bold"))
        for section in self.sections:
            table = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
            table.add_column(Text(section.header.label), overflow="fold")
            for cell in section.header.cells:
                table.add_column(Text(cell), justify="right", overflow="fold")
            for row in section.rows:
                table.add_row(*(Text(cell) for cell in (row.label, *row.cells)))
            console.print(table)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.splitlines()))
