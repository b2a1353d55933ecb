"""Spans for the host's work. They are recorded while a `Profiler` is open, and otherwise do nothing.

Every line that a span runs is on the user's hot path; tools/bench_profiler.py times it.
"""

import functools
import inspect
import os
from asyncio import _get_running_loop, current_task
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import ContextVar
from threading import get_ident
from time import perf_counter_ns
from typing import Any, Protocol, TypeVar, overload

_Function = TypeVar("_Function", bound=Callable[..., Any])
Args = Mapping[str, object]
MISC = "misc"
_BATCH = 4096  # rows that wait for the next flush, at most


class Sink(Protocol):
    rows: list[tuple[Any, ...]]  # with the fields of span_file.Row

    def flush(self) -> None: ...


sink: Sink | None = None
# The enclosing span's arguments, and its lane and start. It is first set by a span that has arguments, or that runs
# in an event loop and so may start tasks: all other nesting shows in the times.
_enclosing: ContextVar[tuple[Args | None, tuple[int, int]] | None] = ContextVar("decode_prof", default=None)


class _Nothing:
    __slots__ = ()
    __enter__ = __exit__ = "".format  # takes any arguments and gives a false value, without running any Python

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        pass


NOTHING: Any = _Nothing()


class _Span:
    """The common case: on a plain thread, with no arguments to pass on."""

    __slots__ = ("category", "name", "sink", "start_ns")
    name: str
    category: str
    sink: Sink

    def __enter__(self) -> None:
        self.start_ns = perf_counter_ns()

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        row, rows = (self.name, self.category, self.start_ns, perf_counter_ns(), get_ident()), self.sink.rows
        rows.append(row if kind is None else (*row, None, kind.__name__))
        if len(rows) > _BATCH:
            self.sink.flush()

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


class _LinkedSpan(_Span):
    __slots__ = ("args", "lane", "outer")
    args: Args | None

    def __enter__(self) -> None:
        self.outer = outer = _enclosing.get()
        if outer and outer[0]:
            self.args = {**outer[0], **self.args} if self.args else outer[0]
        self.lane, self.start_ns = _lane(), perf_counter_ns()
        _enclosing.set((self.args, (self.lane, self.start_ns)))

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        end_ns, outer, rows = perf_counter_ns(), self.outer, self.sink.rows
        _enclosing.set(outer)  # unlike a reset, this also works for a generator that another task closes
        failure, parent = kind and kind.__name__, outer and outer[1]
        rows.append((self.name, self.category, self.start_ns, end_ns, self.lane, self.args or None, failure, parent))
        if len(rows) > _BATCH:
            self.sink.flush()


def _lane() -> int:
    task = None if (loop := _get_running_loop()) is None else current_task(loop)
    return get_ident() if task is None else -id(task)


def trace_scope(
    name: str, category: str = MISC, args: Args | None = None, **more: object
) -> AbstractContextManager[None]:
    """A span around a block. Its arguments, given as a mapping or as keywords, pass down to the spans inside it."""
    if (current := sink) is None:
        return NOTHING  # type: ignore[no-any-return]
    if args or more or _enclosing.get() or _get_running_loop():
        span: Any = _LinkedSpan()
        span.args = {**args, **more} if args else more
    else:
        span = _Span()
    span.name, span.category, span.sink = name, category, current
    return span  # type: ignore[no-any-return]


def atrace_scope(
    name: str, category: str = MISC, args: Args | None = None, **more: object
) -> AbstractAsyncContextManager[None]:
    """`trace_scope` for `async with`."""
    return trace_scope(name, category, args, **more)  # type: ignore[return-value]  # a span is both kinds


def instant(name: str, category: str = MISC, args: Args | None = None, **more: object) -> None:
    """Marks one moment."""
    if (current := sink) is not None:
        inherited, parent = _enclosing.get() or (None, None)
        merged = {**(inherited or {}), **(args or {}), **more}
        current.rows.append((name, category, perf_counter_ns(), None, _lane(), merged, None, parent))
        if len(current.rows) > _BATCH:
            current.flush()


@overload
def trace_perf(name: _Function) -> _Function: ...
@overload
def trace_perf(
    name: str | None = None, category: str = MISC, args: Args | None = None
) -> Callable[[_Function], _Function]: ...
def trace_perf(name: Any = None, category: str = MISC, args: Args | None = None) -> Any:
    """A decorator that puts a span around each call of a plain or async function, by default under its own name."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        label = name if isinstance(name, str) else getattr(function, "__qualname__", type(function).__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"trace_perf would time only the creation of the generator {label}. Use trace_scope in it.")

        def plain(*arguments: Any, **keywords: Any) -> Any:
            with trace_scope(label, category, args):
                return function(*arguments, **keywords)

        async def awaited(*arguments: Any, **keywords: Any) -> Any:
            with trace_scope(label, category, args):
                return await function(*arguments, **keywords)

        return functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)

    return decorate(name) if callable(name) else decorate


@functools.cache
def stop_in_forks() -> None:
    """A forked child would write its parent's waiting rows a second time."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: globals().update(sink=None))
