"""The argument parser, and how its help is laid out."""

import argparse
import re
import textwrap
from collections.abc import Mapping
from typing import Any, NoReturn, cast

from shardmill.errors import UsageError

_MORE = (
    "Run `%(prog)s --help-all` for every option, including those for "
    "annotations, arrays, image formats and your own code."
)


def common(action: argparse.Action) -> None:
    """Puts an option into the short help of a command that also has --help-all."""
    vars(action)["is_common"] = True


def examples_text(examples: Mapping[str, str]) -> str:
    """Takes each command by the sentence that explains it."""
    lines = (f"  # {purpose}\n  {command}" for purpose, command in examples.items())
    return "\n".join(["Examples:" if len(examples) > 1 else "Example:", *lines])


class Parser(argparse.ArgumentParser):
    """Raises `UsageError` for a mistake. If some options are `common`, --help shows only those."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(formatter_class=_Formatter, allow_abbrev=False, add_help=False, **settings)
        # Python before 3.14 takes the value in `--range -1000,400` for a flag.
        self._negative_number_matcher = re.compile(r"-\.?\d")
        self._positionals.title, self._optionals.title = "Arguments", "Options"

    @property
    def commands(self) -> Mapping[str, "Parser"]:
        """The parsers of its subcommands, by name."""
        return cast(Mapping[str, Parser], self._get_positional_actions()[0].choices)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def add_help_flags(self) -> None:
        """Call this after the other options have been added."""
        if self._common_options():
            self.add_argument("-h", "--help", action="help", help="show the common options")
            self.add_argument("--help-all", action=_HelpAll, help="show every option")
        else:
            self.add_argument("-h", "--help", action="help", help="show this help")

    def format_help(self) -> str:
        if not (options := self._common_options()):
            return self.format_full_help()
        formatter, arguments = self._get_formatter(), self._get_positional_actions()
        formatter.add_usage(self.usage, self._actions, [])
        formatter.add_text(self.description)
        for title, actions in (("Arguments", arguments), ("Common options", options)):
            formatter.start_section(title)
            formatter.add_arguments(actions)
            formatter.end_section()
        formatter.add_text(self.epilog)
        formatter.add_text(_MORE)
        return formatter.format_help()

    def format_full_help(self) -> str:
        return super().format_help()

    def _common_options(self) -> list[argparse.Action]:
        return [action for action in self._actions if getattr(action, "is_common", False)]


class _HelpAll(argparse.Action):
    def __init__(self, **settings: Any) -> None:
        super().__init__(nargs=0, default=argparse.SUPPRESS, **settings)

    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        print(parser.format_full_help(), end="")
        parser.exit()


class _Formatter(argparse.HelpFormatter):
    """Never breaks a line inside a flag, and leaves the lines of an example as they are."""

    def _split_lines(self, text: str, width: int) -> list[str]:
        return textwrap.wrap(" ".join(text.split()), width, break_on_hyphens=False)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        def filled(paragraph: str) -> str:
            if "\n  " in paragraph:
                return paragraph
            return "\n".join(self._split_lines(paragraph, width - len(indent)))

        return textwrap.indent("\n\n".join(map(filled, text.split("\n\n"))), indent)
