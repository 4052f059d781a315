"""Tab completion. The script is static, so pressing Tab does not start Python."""

import argparse
from typing import Any

from shardmill.launch.parsing import Parser
from shardmill.launch.spec_flags import choices_for

SHELLS = ("bash", "zsh")
# By the placeholder that the help shows for the value.
_FOLDERS = ("DATASET", "DIR", "OUT")
_FILES = ("CODE", "FILE", "PATH", "SOURCE")


class PrintCompletion(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        print(_script(parser, shell=values))
        parser.exit()


def _script(parser: Parser, shell: str) -> str:
    """Changes the parser, which is then unfit to parse: the spec takes more than `choices` do."""
    import shtab

    actions: list[Any] = [each for command in parser.commands.values() for each in command._actions]
    for action in actions:
        if action.metavar in _FOLDERS + _FILES:
            action.complete = shtab.DIRECTORY if action.metavar in _FOLDERS else shtab.FILE
        elif choices := choices_for(action.dest):
            action.choices = choices
    return str(shtab.complete(parser, shell))
