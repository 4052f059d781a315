"""Rewords an error for a Python caller: "--max-rejects 3" becomes "max_rejects=3".

Every message is written once, with flags, and is translated where it leaves shardmill.
"""

import contextlib
import inspect
import json
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, get_args, get_origin

from shardmill.errors import ShardmillError, keeps_flags, reword
from shardmill.spec.options import PATH, SECTIONS, keys_with
from shardmill.spec.verbatim import QUOTED, is_in_a_path, verbatim_parts

_FUNCTIONS = ("transform", "decoder")
_MAKERS = {"preset": "Spec.from_preset", "spec": "Spec.from_file"}
# All that the layers below a job can speak of. A caller above them adds its own arguments.
_DEFAULTS: Mapping[str, object] = {"overwrite": False, **dict.fromkeys(_FUNCTIONS)}

_FLAG = re.compile(r"(?<![^\s(])--([a-z][a-z0-9]*(?:-[a-z0-9]+)*)(?=[.,;:)?]*(?:\s|$))")
# A class or a column may be called OUT too, so these count only inside a sentence.
_POSITIONAL = re.compile(
    r"(?:^|(?<=\. )|\b(?:a|and|as|both|for|from|in|inside|into|is|of|that|to) )"
    r"(SOURCE|OUT)(?='s |[.,;:)]*(?:\s|$))"
)
_WORD = re.compile(rf" ({QUOTED}|(?!--)[^\s(]\S*?)(?=[.,;:)]*(?:\s|$))")
_FURTHER_CHOICE = re.compile(r"(, | or )(\w+)")
# A column's name cannot be told from a word of the sentence, but by what it is and what follows.
_AFTER_A_COLUMN = re.compile(r"[.,;:)]|$|\n| (?:--|(?:and|for|if|in|or|to) )")
_PROSE = re.compile(
    r"a|an|and|are|as|does|for|has|in|instead|is|lacks|names|needs|or|out|says|the|to|too|with"
)


class _Option(NamedTuple):
    """What a flag's value can be: one of `choices`, any `text`, or else a number or a path."""

    is_switch: bool = False
    is_text: bool = False
    choices: frozenset[str] = frozenset()


def as_arguments(
    message: str, defaults: Mapping[str, object] = _DEFAULTS, given: Iterable[object] = ()
) -> str:
    """Flags that are neither spec keys nor among `defaults`, such as Beam's, stay flags.

    Args:
        defaults: the further arguments of a build, by name.
        given: the caller's paths and other text, which stay as they are.
    """
    texts = (os.fsdecode(each) for each in given if isinstance(each, str | os.PathLike))
    # Not a folder that is just called OUT: messages show it with the path that leads there.
    kept = list(verbatim_parts(message, (t for t in texts if " " in t or t.startswith("--"))))
    options, parts, done = _options({**_DEFAULTS, **defaults}), [], 0
    words = (*_FLAG.finditer(message), *_POSITIONAL.finditer(message))
    for found in sorted(words, key=lambda each: each.start(1)):
        at = found.start(1)
        if at < done or any(at in each for each in kept) or is_in_a_path(message, at):
            continue
        if found.re is _POSITIONAL:
            parts += [message[done:at], f"`{found[1].lower()}`"]
            done = found.end()
        elif run := _run_of_flags(message, found.start(), options):
            parts += [message[done : found.start()], run[0]]
            done = run[1]
    return "".join([*parts, message[done:]])


@contextlib.contextmanager
def naming_arguments(*given: object) -> Iterator[None]:
    """Translates the errors that leave the block, which has to call no function of the user's."""
    try:
        yield
    except ShardmillError as error:
        if not keeps_flags():
            reword(error, lambda message: as_arguments(message, given=given))
        raise


def keyword_defaults(function: Callable[..., Any]) -> dict[str, object]:
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def locations_in(spec: object) -> Iterator[object]:
    for value in (getattr(spec, key, None) for key in keys_with(PATH)):
        listed = value if isinstance(value, tuple) else [value]
        yield from value.values() if isinstance(value, dict) else listed


def _options(defaults: Mapping[str, object]) -> dict[str, _Option]:
    options = {name: _Option(isinstance(value, bool)) for name, value in defaults.items()}
    for key, field in (each for section in SECTIONS for each in section.model_fields.items()):
        leaves = list(_leaves(field.annotation))
        choices = frozenset(str(each) for each in leaves if type(each) in (str, int))
        is_text = str in leaves and not {int, float} & set(leaves) and PATH not in field.metadata
        options[key] = _Option(field.annotation is bool, is_text, choices)
    return options | {name: _Option(is_text=name == "preset") for name in _MAKERS}


def _leaves(annotation: Any) -> Iterator[object]:
    """The plain types in an annotation, and the values of its Literals."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    elif isinstance(annotation, type) and not get_args(annotation):
        yield annotation
    else:
        yield from (leaf for inner in get_args(annotation) for leaf in _leaves(inner))


def _run_of_flags(message: str, at: int, options: Mapping[str, _Option]) -> tuple[str, int] | None:
    """The arguments for the flags that stand side by side from `at` on, and where those end."""
    values: dict[str, list[str]] = {}
    end, further = at, ""
    while not further and (flag := _FLAG.match(message, at)):
        name = flag[1].replace("-", "_")
        key = name if name in options else name.removeprefix("no_")
        if not (option := options.get(key)) or (key != name and not option.is_switch):
            break
        end = flag.end()
        found = values.setdefault(key, [])
        if option.is_switch:
            found[:] = [str(key == name)]
        elif (word := _WORD.match(message, end)) and _is_value(word, key, option):
            found.append(_literal(word[1], key, option))
            end = word.end()
            while (more := _FURTHER_CHOICE.match(message, end)) and more[2] in option.choices:
                further, end = further + more[1] + _literal(more[2], key, option), more.end()
        at = end + 1
        if message[end:at] != " ":
            break
    return (", ".join(map(_argument, values, values.values())) + further, end) if values else None


def _is_value(word: re.Match[str], key: str, option: _Option) -> bool:
    text = word[1]
    if option.choices:
        return text in option.choices
    if not re.fullmatch(r"[a-z]+(?:'[a-z]+)?", text):
        return True
    if _PROSE.fullmatch(text):
        return False
    ends_clause = bool(_AFTER_A_COLUMN.match(word.string, word.end()))
    return key in (*_FUNCTIONS, "preset") or (option.is_text and ends_clause)


def _literal(text: str, key: str, option: _Option) -> str:
    if re.fullmatch(QUOTED, text):
        if text[0] == '"' or "\\" in text:  # from `repr`, and so Python already
            return text
        text = "".join(shlex.split(text))
    is_number = re.fullmatch(r"-?\d+(\.\d+)?", text) and not option.is_text
    is_function = key in _FUNCTIONS and ":" not in text
    return text if is_number or is_function else json.dumps(text, ensure_ascii=False)


def _argument(key: str, values: list[str]) -> str:
    value = f"[{', '.join(values)}]" if len(values) > 1 else "".join(values)
    if key in _MAKERS:
        bare = "preset" if key == "preset" else _MAKERS[key]
        return f"{_MAKERS[key]}({value})" if value else bare
    if key == "source":  # which is not the argument of that name
        return f"Spec(source={value or '...'})"
    if value:
        return f"{key}={value}"
    return key if "_" in key else f"`{key}`"
