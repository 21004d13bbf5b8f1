"""The interactive shell of the `daml` command."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path

import duckdb
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.filters import Condition
from prompt_toolkit.history import FileHistory
from prompt_toolkit.lexers import PygmentsLexer
from pygments.lexers.sql import PostgresLexer

from daml_sql.calls.declarations import declarations
from daml_sql.calls.find import SCORE
from daml_sql.calls.tokens import Tokens
from daml_sql.connection import Connection
from daml_sql.errors import DamlError
from daml_sql.functions import FUNCTIONS
from daml_sql.output import FORMATS, print_results

HELP = f"""\
End a statement with a semicolon. Tab completes a name, Ctrl-R searches the history and Ctrl-C stops a statement.
  .help FUNCTION   its arguments: {", ".join(FUNCTIONS)}
  .mode FORMAT     {", ".join(FORMATS)}
  .tables          the tables and views
  .quit            or Ctrl-D"""

_NAMES = """
    SELECT upper(keyword_name) FROM duckdb_keywords()
    UNION SELECT unnest([table_name, column_name]) FROM duckdb_columns() WHERE NOT internal
"""


class Shell:
    def __init__(self, con: Connection, format: str) -> None:
        self._con = con
        self._format = format
        self._names: set[str] = {SCORE, *FUNCTIONS}
        for function in FUNCTIONS.values():
            self._names.update(declarations(function))

    def run(self) -> None:
        history = Path.home() / ".daml_history"
        history.touch(mode=0o600)  # statements can hold secrets
        session: PromptSession[str] = PromptSession(
            "daml> ",
            prompt_continuation="  ... ",
            multiline=Condition(lambda: not is_complete(session.default_buffer.text)),
            history=FileHistory(history),
            lexer=PygmentsLexer(PostgresLexer),
            complete_while_typing=False,
        )
        print("Enter .help for help.")
        while True:
            try:
                text = session.prompt(completer=WordCompleter(self.completions(), ignore_case=True)).strip()
                if text in (".quit", ".exit"):
                    return
                self.answer(text)
            except EOFError:
                return
            except KeyboardInterrupt:
                print("interrupted", file=sys.stderr)
            except (DamlError, duckdb.Error) as error:
                print(f"error: {error}", file=sys.stderr)

    def completions(self) -> list[str]:
        names = set(self._names)
        with suppress(duckdb.TransactionException):  # an aborted transaction answers nothing until ROLLBACK
            names.update(name for (name,) in self._con.sql(_NAMES).fetchall())
        return sorted(names, key=str.lower)

    def answer(self, text: str) -> None:
        match text.split():
            case [".help"]:
                print(HELP)
            case [".help", name] if name.lower() in FUNCTIONS:
                for argument, declaration in declarations(FUNCTIONS[name.lower()]).items():
                    default = declaration.option.default
                    print(
                        f"  {argument:12} {declaration.option.doc}", "" if default is None else f"Default: {default}."
                    )
            case [".mode", format] if format in FORMATS:
                self._format = format
            case [".tables"]:
                print_results(self._con, "SELECT database, schema, name FROM (SHOW ALL TABLES)", self._format)
            case [command, *_] if command.startswith("."):
                raise DamlError(f"cannot do {text}\n{HELP}")
            case _:
                print_results(self._con, text, self._format)


def is_complete(text: str) -> bool:
    """Whether Enter runs the text, rather than starting another line."""
    tokens = Tokens(text)
    return not tokens or tokens[0].text.startswith(".") or tokens[-1].word == ";"
