"""Errors that reach a user's own pipeline name arguments, and not flags or workspace files."""

import functools
import inspect
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from shardmill import stalls
from shardmill.commit.job import Job
from shardmill.errors import ShardmillError, keeps_flags, reword
from shardmill.sources.containers.saved_names import naming_the_source
from shardmill.spec.arguments import as_arguments, keyword_defaults, locations_in

Function = TypeVar("Function", bound=Callable[..., Any])


def for_workers(function: Function) -> Function:
    """Wraps a stage's function, when the graph is made. A launcher words its errors itself."""
    return function if keeps_flags() else for_callers(function)


def for_callers(function: Function) -> Function:
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except ShardmillError as error:
            _translate(error, *arguments, *keywords.values())
            raise

    def iterate(*arguments: Any) -> Iterator[Any]:
        try:
            yield from function(*arguments)
        except ShardmillError as error:
            _translate(error, *arguments)
            raise

    wrapper = iterate if inspect.isgeneratorfunction(function) else call
    return cast(Function, functools.wraps(function)(wrapper))


def _translate(error: ShardmillError, *arguments: object) -> None:
    if keeps_flags():
        return
    given = list(arguments)
    for each in arguments:
        given += [each.source, each.out] if isinstance(each, Job) else []
        given += locations_in(getattr(each, "spec", each))

    def in_python_terms(message: str) -> str:
        # Pipelines that were written for the first release know this one error by its flag.
        if "--max-rejects allows" in message:
            message += " The command calls it `--max-rejects`."
        # A job has a field for each of the arguments that a build is run with.
        return as_arguments(naming_the_source(message), keyword_defaults(Job), given)

    reword(error, in_python_terms)


def _name_the_source(record: logging.LogRecord) -> bool:
    """With no launcher, a job's warnings go to the log. A read that stalls is of a real file."""
    if stalls.ADVICE not in (text := record.getMessage()):
        record.msg, record.args = naming_the_source(text), ()
    return True


stalls.LOG.addFilter(_name_the_source)
