from html import escape

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from nnunet_lobe.reports.tables import Row, Section, Table


def table(name):
    return Table("Title", [Section(Row("Dice (%)", ["Mean"]), [Row(name, ["1.00 ± 0.50"], frozenset({0}))])])


@given(st.text("ab*_`|[]()<>&\\!#~;", min_size=1, max_size=12))
def test_a_name_stays_text_in_markdown(name):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(table(name).to_markdown())
    assert f'left">{escape(name)}</td>' in html
    assert "<strong>1.00 ± 0.50</strong>" in html


def test_a_name_stays_text_in_latex():
    lines = table(r"[w/ACE&Reg_1] \input{x} 5%").to_latex().splitlines()
    assert r"{[}w/ACE\&Reg\_1{]} \textbackslash{}input\{x\} 5\% & \textbf{1.00 $\pm$ 0.50} \\" in lines


def test_a_name_stays_text_in_the_terminal(capsys):
    table("[red]x[/blue]").print()
    assert "[red]x[/blue]" in capsys.readouterr().out
