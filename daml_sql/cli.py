"""The `daml` command."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import duckdb

from daml_sql.connection import Connection, connect
from daml_sql.errors import DamlError
from daml_sql.output import print_results

EXAMPLES = """\
other commands:
  daml demo                                  try it on public data
  daml report DATABASE [RUN] -o FILE.html    write a run's report

example:
  daml shop.duckdb --csv -c "FROM acquire(pool, 'xgboost', 500, train := train, label := 'churned')"
"""


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    # Libraries make many objects that live to the end. Searching them for cycles would take a fifth of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
            if argv[:1] == ["demo"]:
                _demo(argv[1:])
            elif argv[:1] == ["report"]:
                _report(argv[1:])
            else:
                _sql(argv)
            sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (DamlError, duckdb.Error, OSError, UnicodeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _sql(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="daml",
        description="Run DuckDB SQL with acquire() and coreset(). Without -c or -f it reads standard input,\n"
        "or opens a shell in a terminal.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("database", nargs="?", default=":memory:", metavar="DATABASE", help="default: in memory")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("-c", "--command", metavar="SQL", help="run these statements")
    source.add_argument("-f", "--file", type=Path, help="run the statements in this file")
    formats = parser.add_mutually_exclusive_group()
    for name in ("csv", "json"):
        formats.add_argument(
            f"--{name}",
            dest="format",
            action="store_const",
            const=name,
            help=f"print the last result as {name.upper()}",
        )
    parser.add_argument("--read-only", action="store_true", help="leave the database file as it is")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.set_defaults(format="table")
    arguments = parser.parse_args(argv)

    script = arguments.command
    if arguments.file is not None:
        script = arguments.file.read_text(encoding="utf-8-sig")
    elif script is None and not sys.stdin.isatty():
        script = sys.stdin.read().removeprefix("\ufeff")
    with _open(arguments.database, arguments.read_only) as con:
        if script is None:
            from daml_sql.shell import Shell

            Shell(con, arguments.format).run()
        else:
            print_results(con, script, arguments.format)


def _demo(argv: list[str]) -> None:
    argparse.ArgumentParser(prog="daml demo", description="Acquire rows for a model of flight delays.").parse_args(argv)
    from daml_sql import demo

    demo.main()


def _report(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="daml report", description="Write a run's report as one HTML file.")
    parser.add_argument("database", metavar="DATABASE")
    parser.add_argument("run", nargs="?", type=int, metavar="RUN", help="a run_id from daml.runs; default: the latest")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.html")
    arguments = parser.parse_intermixed_args(argv)
    if arguments.output.resolve() == Path(arguments.database).resolve():
        raise DamlError("the report would overwrite the database. Give -o another file")
    with _open(arguments.database, read_only=True) as con:
        from daml_sql.report import write_report

        write_report(con, arguments.run, arguments.output)


def _open(database: str, read_only: bool) -> Connection:
    con = connect(database, read_only)
    # A misspelt table must not be looked for among this program's variables.
    con.execute("SET python_enable_replacements = false")
    con.execute(f"SET enable_progress_bar = {sys.stdout.isatty()}")
    return con


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"daml-sql {version('daml-sql')}, DuckDB {duckdb.__version__}")
        parser.exit()
