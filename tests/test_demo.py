import re

from daml_sql import demo


def test_the_demo_shows_its_sql_and_acquired_rows_win(capsys):
    demo.main()
    shown = capsys.readouterr().out
    assert "FROM acquire(pool, 'm', 2000" in shown
    scores = {added: float(auc) for added, auc in re.findall(r"(none|random|acquired)\W+[\d,]+\W+(0\.\d+)", shown)}
    assert scores["acquired"] > scores["random"] > scores["none"]
