"""Keeping work that a load hands to another thread a part of that load."""

from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any

import wrapt

from .._graph.dependency_set import Uncacheable
from .._graph.recording import Recording, current_recording
from .callers import running_follower
from .follower import Follower
from .hooks import Function, before, hook, in_loads

_POOL_METHODS = ("apply_async", "_map_async", "imap", "imap_unordered")
# Where a function is handed over: the place of that parameter, and its name.
_HANDOVERS = {
    "concurrent.futures.thread:ThreadPoolExecutor.submit": (1, "fn"),
    "concurrent.futures.thread:ThreadPoolExecutor.__init__": (3, "initializer"),
    "multiprocessing.pool:ThreadPool.__init__": (2, "initializer"),
    **{f"multiprocessing.pool:Pool.{name}": (1, "func") for name in _POOL_METHODS},
    "concurrent.futures._base:Future.add_done_callback": (1, "fn"),
    "gevent.threadpool:ThreadPool.spawn": (1, "func"),
}
_TO_PROCESSES = (
    "concurrent.futures.process:ProcessPoolExecutor.submit",
    "multiprocessing.process:BaseProcess.start",
    "loky.process_executor:ProcessPoolExecutor.submit",
    "joblib.externals.loky.process_executor:ProcessPoolExecutor.submit",
    "distributed.client:Future.__init__",
)

_taken: ContextVar[Recording | None] = ContextVar("filecache.taken", default=None)
_started_by: ContextVar[Recording | None] = ContextVar("filecache.starter", default=None)
_queued: dict[tuple[int, int], Recording] = {}  # By the ids of a queue and an item in it.


def install() -> None:
    for target, place in _HANDOVERS.items():
        hook(target, in_loads(partial(_hand_over, *place)))
    for target in _TO_PROCESSES:
        hook(target, before(_leave_the_process))
    hook("threading:Thread.start", before(_start_thread))
    hook("queue:Queue.put", before(_put))
    hook("queue:Queue.get", _taking)
    wrapt.register_post_import_hook(
        lambda module: module.Greenlet.add_spawn_callback(_start_greenlet), "gevent"
    )


def forget(recording: Recording) -> None:
    for key, each in _queued.copy().items():
        if each is recording:
            _queued.pop(key, None)


def _within(recording: Recording, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    reset = current_recording.set(recording)
    try:
        return function(*args, **kwargs)
    finally:
        current_recording.reset(reset)


def _hand_over(
    place: int, name: str, follower: Follower, real: Function, args: Any, kwargs: Any
) -> Any:
    kinds = {kind.__name__ for kind in type(args[0]).__mro__}
    if "Pool" in kinds and "ThreadPool" not in kinds:  # The two share their methods.
        _leave_the_process(follower)
    elif len(args) > place and callable(args[place]):
        args = (
            *args[:place],
            partial(_within, follower.recording, args[place]),
            *args[place + 1 :],
        )
    elif callable(kwargs.get(name)):
        kwargs[name] = partial(_within, follower.recording, kwargs[name])
    if "Future" in kinds:  # One that is done calls back at once, in the caller's own context.
        return real(*args, **kwargs)
    # A worker that the pool starts now will go on to serve others, so it must not join this load.
    context = copy_context()
    context.run(current_recording.set, None)
    return context.run(real, *args, **kwargs)


def _leave_the_process(follower: Follower, *_: object) -> None:
    follower.give_up(
        "it hands work to other processes, whose reads we cannot see",
        "use threads, or name all that they read as sources and pass follow=False",
    )


def _start_thread(follower: Follower, args: Any, kwargs: Any) -> None:
    thread, recording = args[0], follower.recording
    own = vars(thread).get("run")

    def run() -> None:
        vars(thread).pop("run") if own is None else setattr(thread, "run", own)
        for variable in (_started_by, _taken, current_recording):
            variable.set(recording)
        thread.run()

    if thread.ident is None:
        thread.run = run


def _put(follower: Follower, args: Any, kwargs: Any) -> None:
    key = id(args[0] if args else None), id(args[1] if args[1:] else kwargs.get("item"))
    if (first := _queued.setdefault(key, follower.recording)) is not follower.recording:
        for recording in (first, follower.recording):  # The worker cannot tell whose it takes.
            recording.uncacheable_reasons.append(Uncacheable.UNFOLLOWED)


def _taking(real: Function) -> Function:
    """A worker belongs to the load whose item it took last, unless it is in a load of its own."""

    def get(self: object, *args: Any, **kwargs: Any) -> Any:
        item = real(self, *args, **kwargs)
        if (_queued or _taken.get()) and current_recording.get() is _taken.get():
            _taken.set(recording := _queued.get((id(self), id(item)), _started_by.get()))
            current_recording.set(recording)
        return item

    return get


def _start_greenlet(greenlet: Any) -> None:
    if follower := running_follower():
        if greenlet.gr_context is None:
            greenlet.gr_context = Context()
        greenlet.gr_context.run(current_recording.set, follower.recording)
