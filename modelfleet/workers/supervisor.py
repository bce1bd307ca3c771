"""Keeps a set of forked processes running, and stops them in order."""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

from setproctitle import setproctitle

from modelfleet.domain.errors import FleetError
from modelfleet.workers.processes import HEARTBEAT, die_with_parent

_FORK = multiprocessing.get_context("fork")
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_TICK = 0.05
_STEADY_SECONDS = 10  # a child that lived this long was not in a crash loop
_LONGEST_PAUSE = 4.0  # short enough that work resumes within ten seconds of any death


@dataclass
class Child:
    name: str
    run: Callable[[], object]
    withheld: frozenset[str] = frozenset()  # environment variables that are not its business
    heartbeat: Path | None = None  # a file that it touches for as long as it works
    patience: float = 30  # seconds without a beat after which it is killed
    beaten: tuple[float, float] = (0, 0)  # the file's time, and when that was first seen
    process: BaseProcess | None = None
    started: float = 0
    due: float = 0  # when it is next started
    pause: float = 0

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process and self.process.is_alive() else None

    def start(self) -> None:
        # Blocked until the child has dropped our handlers, which would swallow a signal meant to stop it.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            self.process = _FORK.Process(target=self._live, name=self.name)
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        self.started = time.monotonic()
        self.beaten = (0, self.started)

    def silent(self, now: float) -> bool:
        if not self.heartbeat:
            return False
        # Timed on our own clock, so that a laptop's sleep is not taken for silence.
        with suppress(FileNotFoundError):
            if (touched := self.heartbeat.stat().st_mtime) != self.beaten[0]:
                self.beaten = (touched, now)
        return now - self.beaten[1] > self.patience

    def send(self, number: signal.Signals) -> None:
        if pid := self.pid:
            os.kill(pid, number)

    def _live(self) -> None:
        os.setsid()  # Ctrl-C reaches the supervisor alone, which chooses the order
        die_with_parent(signal.SIGKILL)()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        for name in self.withheld:
            os.environ.pop(name, None)
        os.environ[HEARTBEAT] = str(self.heartbeat or "")
        setproctitle(f"modelfleet {self.name}")
        try:
            self.run()
        except FleetError as error:
            sys.exit(f"{self.name}: {error.message}")


class Supervisor:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.children: dict[str, Child] = {}
        self._say = say
        self._stop_requests = 0
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._request_stop)

    @property
    def stopping(self) -> bool:
        return self._stop_requests > 0

    def add(self, child: Child) -> None:
        self.children[child.name] = child
        self._start(child)

    def tend(self, seconds: float) -> None:
        """For that long, or until asked to stop, start again whatever has died."""
        end = time.monotonic() + seconds
        while not self.stopping and time.monotonic() < end:
            self._revive()
            time.sleep(_TICK)

    def stop(self, names: Sequence[str], *, grace: float) -> None:
        """Let these drain while the rest are tended. Killed after `grace` seconds, or at a second request to stop."""
        leaving = [self.children.pop(name) for name in names if name in self.children]
        for child in leaving:
            child.send(signal.SIGTERM)
        end = time.monotonic() + grace
        while leaving := [child for child in leaving if child.pid]:
            now = time.monotonic()
            for child in leaving:
                if now > end or self._stop_requests > 1 or child.silent(now):
                    child.send(signal.SIGKILL)
            self._revive()
            time.sleep(_TICK)

    def say(self, line: str) -> None:
        with suppress(OSError):  # a closed terminal or pipe must not cut a drain short
            self._say(line)

    def _revive(self) -> None:
        now = time.monotonic()
        for child in self.children.values():
            if child.pid and child.silent(now):
                self.say(f"{child.name} has been silent for {child.patience:g} s. Killing it")
                child.send(signal.SIGKILL)
                child.beaten = (child.beaten[0], now)
            if child.process and not child.pid:
                self.say(f"{child.name} ended ({_fate(child.process)}). Starting it again")
                steady = now - child.started > _STEADY_SECONDS
                child.pause = 0 if steady else min(2 * child.pause + 0.25, _LONGEST_PAUSE)
                child.process, child.due = None, now + child.pause
            if not child.process and now >= child.due:
                self._start(child)

    def _start(self, child: Child) -> None:
        child.start()
        self.say(f"Started {child.name}, pid {child.process and child.process.pid}")

    def _request_stop(self, *_: object) -> None:
        self._stop_requests += 1


def run_apart(work: Callable[[], object]) -> None:
    """Do `work` in a fork, so that nothing it reads stays in this process. Its FleetError is raised here."""
    receiver, sender = _FORK.Pipe(duplex=False)

    def report() -> None:
        try:
            work()
        except FleetError as error:
            sender.send((error.code, error.message))

    with receiver, sender:
        process = _FORK.Process(target=report)
        process.start()
        process.join()
        if receiver.poll():
            raise FleetError(*receiver.recv())
    if process.exitcode:
        raise FleetError("internal_error", f"Setting up ended with {_fate(process)}")


def _fate(process: BaseProcess) -> str:
    code = process.exitcode or 0
    return f"signal {-code}" if code < 0 else f"exit status {code}"
