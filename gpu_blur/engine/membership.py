"""Decides which workers of a Dask cluster may run a job's tasks, and notices those that freeze.

The driver admits each worker itself. A Dask plugin would stay in the scheduler if the driver were
killed, would end every worker that lacks gpu_blur, and waits without limit for a frozen one.
"""

import logging
import pickle
import random
import secrets
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from distributed import Client

from gpu_blur.engine import worker
from gpu_blur.engine.resources import MIN_TIMEOUT_SECONDS
from gpu_blur.engine.timeouts import Stopwatch, run_in_thread
from gpu_blur.engine.visibility import Unseen, find_workers_fault
from gpu_blur.errors import UnfinishedRunError
from gpu_blur.status import describe
from gpu_blur.storage import Entry

log = logging.getLogger(__name__)

_POLL_SECONDS, _QUICK_POLL_SECONDS = 2, 0.1
_FIRST_ANSWERS_SECONDS = 5
_RECHECK_SECONDS = 10  # A mount or a store may come back, and a package may be installed.
_ALL_REFUSED_SECONDS = 30
_RESTART_SECONDS = 10
_REFUSALS_NAMED = 5
# The scheduler resolves each address that a task is restricted to, so they must be few.
_MOST_CANDIDATES = 16


@dataclass
class _Member:
    label: str  # for messages
    threads: int
    is_admitted: bool = False
    is_frozen: bool = False
    is_reachable: bool = True  # from the scheduler, which fetches the results
    refusal: str | None = None
    missed: list[Entry] = field(default_factory=list)  # It must see these to be admitted again.
    admission: Future[None] | None = None
    restart: Future[None] | None = None
    asked_at: float = float("-inf")
    silence: Stopwatch = field(default_factory=Stopwatch)
    last_seen: object = None

    @property
    def is_usable(self) -> bool:
        return self.is_admitted and not self.is_frozen


class Membership:
    """Follows the scheduler's workers on a thread, so that no caller waits for the scheduler."""

    def __init__(
        self, client: Client, job: worker.WorkerJob, marker: str | None, worker_timeout: float
    ) -> None:
        self.job_name = f"gpu_blur_{secrets.token_hex(4)}"
        self.silent: set[str] = set()  # addresses of workers that fell silent, and may have left
        self._client, self._job, self._worker_timeout = client, job, worker_timeout
        self._marker = [Entry(marker)] if marker else []
        self._members: dict[str, _Member] = {}  # by address. It is replaced, never changed.
        self._refusals: dict[str, str] = {}  # by label
        self._polls = 0
        self._has_worked = self._is_closed = False
        self._no_answer, self._no_worker, self._all_refused = Stopwatch(), Stopwatch(), Stopwatch()
        self._poll_now, self._polled = threading.Event(), threading.Event()
        run_in_thread(self._follow)

    @property
    def threads(self) -> int:
        """Count the threads of the usable workers."""
        return sum(member.threads for member in self._members.values() if member.is_usable)

    @property
    def has_admitted_all(self) -> bool:
        """Tell whether there are workers, and all of them can take tasks."""
        return bool(self._members) and all(own.is_usable for own in self._members.values())

    def named(self, is_wanted: Callable[[str], bool]) -> dict[str, int]:
        """Return the threads of each usable worker whose label passes a test."""
        members = self._members.items()
        return {
            address: own.threads
            for address, own in members
            if own.is_usable and is_wanted(own.label)
        }

    def wait_for_first_answers(self) -> None:
        """Wait briefly for the workers that are there already, so that all get tasks at once."""
        self._polled.wait(_FIRST_ANSWERS_SECONDS)
        wait(filter(None, (m.admission for m in self._members.values())), _FIRST_ANSWERS_SECONDS)

    def candidates(
        self, *, admitted_only: bool, among: Collection[str] | None = None
    ) -> list[str] | None:
        """Choose the workers that may take a task. None means any, and so the scheduler's queue."""
        members = self._members
        usable = [address for address, member in members.items() if member.is_usable]
        usable = usable if among is None else list(among)
        if len(usable) == len(members) and not admitted_only:
            return None
        return random.sample(usable, min(len(usable), _MOST_CANDIDATES))

    def has_any(self, addresses: list[str]) -> bool:
        """Tell whether any of these workers is still connected."""
        return any(address in self._members for address in addresses)

    def label(self, address: str) -> str:
        """Name a worker for the user."""
        member = self._members.get(address)
        return member.label if member else address

    def note_result(self) -> None:
        """Note that some worker can do the job, so that its return is worth the full wait."""
        self._has_worked = True

    def readmit(self, addresses: list[str]) -> None:
        """Check these workers again, and look for new ones at once."""
        for member in filter(None, map(self._members.get, addresses)):
            if member.is_admitted:
                member.is_admitted, member.asked_at = False, float("-inf")
        self._poll_now.set()

    def refuse(self, address: str, reason: str | Unseen) -> None:
        """Give a worker no more tasks, until it passes a later check."""
        if not (member := self._members.get(address)):
            return
        member.is_admitted, member.refusal, member.asked_at = False, str(reason), time.monotonic()
        if isinstance(reason, Unseen):
            member.missed = [reason.entry]
        is_new = member.label not in self._refusals
        self._refusals[member.label] = member.refusal
        if is_new and len(self._refusals) <= _REFUSALS_NAMED:
            log.warning("refused the worker %s: %s", member.label, reason)

    def check(self) -> None:
        """Raise UnfinishedRunError if the scheduler or all usable workers are gone for too long."""
        timeout, members = self._worker_timeout, list(self._members.values())
        if self._client.status == "closed":
            raise UnfinishedRunError("lost the scheduler: the connection is closed")
        if self._no_answer.seconds(self._polls) > (limit := max(timeout, MIN_TIMEOUT_SECONDS)):
            raise UnfinishedRunError(f"lost the scheduler: no answer in {limit:g} s")
        refused = [member for member in members if member.refusal]
        is_hopeless = 0 < len(refused) == len(members) and not self._has_worked
        waited = self._no_worker.seconds_while(not self.threads)
        all_refused_for = self._all_refused.seconds_while(is_hopeless)
        # A worker that has joined gets time to import gpu_blur and answer.
        limit = timeout if len(refused) == len(members) else max(timeout, MIN_TIMEOUT_SECONDS)
        if waited <= limit and all_refused_for <= _ALL_REFUSED_SECONDS:
            return
        if refused:
            raise UnfinishedRunError(
                f"no worker can run the job: {len(refused):,} refused, such as {refused[0].label}: "
                f"{refused[0].refusal}. Every worker needs the driver's gpu_blur, and must see the "
                "inputs and the destination under the same names"
            )
        problem = f"the worker {members[0].label} did not answer" if members else "no worker joined"
        raise UnfinishedRunError(
            f"{problem} in {limit:g} s; start workers, or raise --worker-timeout"
        )

    def close(self) -> Future[Any]:
        """Stop following, and start to free the job's memory in the workers."""
        self._is_closed = True
        self._poll_now.set()
        if (unnamed := len(self._refusals) - _REFUSALS_NAMED) > 0:
            log.warning("refused %d more workers", unnamed)
        usable = [address for address, member in self._members.items() if member.is_usable]
        if self._job.owns_process or not usable:
            return run_in_thread(lambda: None)
        return run_in_thread(
            partial(self._client.run, worker.release, self.job_name, workers=usable)
        )

    def _follow(self) -> None:
        while not self._is_closed:
            self._poll_now.clear()
            with suppress(Exception):  # The client reconnects, and `check` limits the wait.
                client = self._client
                self._update(client.sync(client.scheduler.identity, n_workers=-1)["workers"])
                self._polls += 1
                self._polled.set()
            self._poll_now.wait(_POLL_SECONDS if self.threads else _QUICK_POLL_SECONDS)

    def _update(self, workers: dict[str, dict[str, Any]]) -> None:
        self._members = {
            address: self._members.get(address) or _Member(_label(address, info), info["nthreads"])
            for address, info in workers.items()
        }
        for address, member in self._members.items():
            # A paused or unreachable worker sends heartbeats, but delivers no result.
            if workers[address]["status"] == "running" and member.is_reachable:
                member.last_seen = workers[address]["last_seen"]
            silence = member.silence.seconds(member.last_seen) / self._job.stall_timeout
            # Noted early, since the scheduler's own limit may end the worker before ours does.
            (self.silent.add if silence > 0.5 else self.silent.discard)(address)
            member.is_frozen = silence > 1
            if member.is_frozen and not _is_running(member.restart):
                member.restart = run_in_thread(partial(self._restart_if_needed, address, member))
            is_due = time.monotonic() - member.asked_at > _RECHECK_SECONDS
            if is_due and not member.is_admitted and not _is_running(member.admission):
                member.asked_at = time.monotonic()
                member.admission = run_in_thread(partial(self._admit, address, member))

    def _admit(self, address: str, member: _Member) -> None:
        for required in (self._marker + member.missed, []):
            arguments = worker.LOADED_BUILD, self.job_name, pickle.dumps((self._job, required))
            try:
                answer = self._client.run(worker.admit, *arguments, workers=[address])[address]
            except OSError:
                member.is_reachable = False  # It has probably left. If not, it is asked again.
                return
            except Exception as error:
                answer = _explain_failed_import(error)
            member.is_reachable = True
            if not answer:
                member.is_admitted, member.refusal = True, None
                return
            is_text = isinstance(answer, str)
            if reason := answer if is_text else find_workers_fault(answer, self._job.stall_timeout):
                self.refuse(address, reason)
                return

    def _restart_if_needed(self, address: str, member: _Member) -> None:
        """Only a worker that holds our tasks or results is touched: the cluster may be shared."""
        client = self._client
        held = [*client.processing([address])[address], *client.has_what([address])[address]]
        if not any(str(key).startswith(self.job_name) for key in held):
            return
        timeout = self._job.stall_timeout
        log.warning("the worker %s did not answer in %g s; restarting it", member.label, timeout)
        # The scheduler drops the worker if it has no nanny, or if that does not answer either.
        client.sync(
            client.scheduler.restart_workers,
            workers=[address],
            timeout=_RESTART_SECONDS,
            wait_for_workers=False,
            on_error="return",
            stimulus_id=self.job_name,
        )


def _is_running(future: Future[None] | None) -> bool:
    return future is not None and not future.done()


def _label(address: str, info: dict[str, Any]) -> str:
    return address if info["name"] == address else f"{info['name']} at {address}"


def _explain_failed_import(error: Exception) -> str:
    if "No module named 'gpu_blur'" in str(error):  # Dask passes on only the text.
        return "gpu_blur is not installed there"
    return f"it has another version of gpu_blur, or a broken one ({describe(error)})"
