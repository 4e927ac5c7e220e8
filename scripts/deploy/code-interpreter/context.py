"""A context is one Jupyter kernel. This turns its messages into the events of E2B's code interpreter."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import zmq
from jupyter_client.connect import write_connection_file
from jupyter_client.session import Session

Event = dict[str, Any]

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}
START_LOOK_INTERVAL_MS = 5000
LOOK_INTERVAL_MS = 250

# It stays in the kernel, outside the user's names. Clones of one snapshot would otherwise draw the same numbers.
HELPER = """
import os, random, sys
replaced = {}

def prepare(reseed, lasting, passing):
    for name, value in replaced.items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})
    replaced.clear()
    os.environ.update(lasting)
    replaced.update({name: os.environ.get(name) for name in passing})
    os.environ.update(passing)
    if reseed:
        random.seed()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
"""


def result_event(content: Event, is_main: bool) -> Event:
    event: Event = {"type": "result", "is_main_result": is_main}
    for media_type, value in content["data"].items():
        if media_type not in FORMATS:
            event.setdefault("extra", {})[media_type] = value
        else:
            is_base64 = FORMATS[media_type] in ("png", "jpeg", "pdf")
            event[FORMATS[media_type]] = value.strip() if is_base64 else value
    return event


def error_event(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def to_event(kind: str, content: Event) -> Event | None:
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind in ("execute_result", "display_data"):
        return result_event(content, kind == "execute_result")
    if kind == "error":
        return error_event(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    return None


class Context:
    def __init__(self, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.cwd = cwd
        self.closed = False
        self._host = ""
        self._has_passing = False
        self._turn = threading.Lock()
        self._folder = tempfile.TemporaryDirectory(prefix="kernel-")
        Path(cwd).mkdir(parents=True, exist_ok=True)
        self._start()

    def describe(self) -> Event:
        return {"id": self.id, "language": "python", "cwd": self.cwd}

    def execute(
        self, code: str, lasting: dict[str, str], passing: dict[str, str], abandoned: Callable[[], bool]
    ) -> Iterator[Event]:
        """`lasting` are the sandbox's variables, and `passing` those for this code alone."""
        with self._turn:
            if self.closed:
                yield error_event("ContextRemoved", "the context has been removed")
                return
            if not self._is_alive():
                self._stop()
                self._start()
            is_new_sandbox = self._host != socket.gethostname()
            self._host = socket.gethostname()
            if is_new_sandbox or passing or self._has_passing:
                arguments = (is_new_sandbox, lasting if is_new_sandbox else {}, passing)
                self._run_silently(f"get_ipython()._aenv['prepare']{arguments!r}")
            self._has_passing = bool(passing)
            yield from self._run(code, False, abandoned)

    def preload(self, code: str) -> None:
        """Runs code that leaves no name and no history behind."""
        self._run_silently(f"exec({code!r}, {{}})")

    def restart(self) -> None:
        self._signal(signal.SIGKILL)  # ends whatever code holds the turn
        with self._turn:
            self._stop()
            self._start()

    def close(self) -> None:
        self.closed = True
        self._signal(signal.SIGKILL)  # ends whatever code holds the turn
        with self._turn:
            self._stop()
            self._folder.cleanup()

    def _start(self) -> None:
        # Sockets in a private folder, which no proxied port can reach.
        base = Path(self._folder.name)
        self._session = Session()
        prefix = str(base / "socket")
        file, info = write_connection_file(str(base / "kernel.json"), transport="ipc", ip=prefix, key=self._session.key)
        options = ["--HistoryManager.enabled=False", "--InteractiveShell.colors=NoColor"]
        self._kernel = subprocess.Popen(
            [sys.executable, "-m", "ipykernel_launcher", "-f", file, *options], cwd=self.cwd, start_new_session=True
        )
        # Plain sockets: the library's clients are tied to one thread's event loop, and each request has a thread.
        self._shell = zmq.Context.instance().socket(zmq.DEALER)
        self._shell.connect(f"ipc://{prefix}-{int(info['shell_port'])}")
        self._output = zmq.Context.instance().socket(zmq.SUB)
        self._output.set_hwm(0)
        self._output.subscribe(b"")
        self._output.connect(f"ipc://{prefix}-{int(info['iopub_port'])}")
        # What the kernel publishes before our subscription has reached it is lost.
        while not self._output.poll(LOOK_INTERVAL_MS):
            if not self._is_alive():
                raise RuntimeError("the kernel failed to start")
            self._session.send(self._shell, "kernel_info_request", {})
            self._shell.poll(START_LOOK_INTERVAL_MS)
        self._host = ""
        self._has_passing = False
        self._run_silently(f"get_ipython()._aenv = {{}}; exec({HELPER!r}, get_ipython()._aenv)")

    def _is_alive(self) -> bool:
        return self._kernel.poll() is None

    def _signal(self, number: signal.Signals) -> None:
        if self._is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._kernel.pid, number)

    def _stop(self) -> None:
        self._signal(signal.SIGKILL)
        self._kernel.wait()
        self._shell.close(linger=0)
        self._output.close(linger=0)

    def _run_silently(self, code: str) -> None:
        for event in list(self._run(code, True, lambda: False)):
            if event["type"] == "error":
                raise RuntimeError(f"{event['name']}: {event['value']}")

    def _run(self, code: str, silent: bool, abandoned: Callable[[], bool]) -> Iterator[Event]:
        content = {
            "code": code,
            "silent": silent,
            "store_history": not silent,
            "allow_stdin": False,
            "stop_on_error": False,
        }
        request = self._session.msg("execute_request", content)
        self._session.send(self._shell, request)
        running = interrupted = False
        while True:
            # The kernel ignores the signal until it has begun.
            if running and not interrupted and abandoned():
                interrupted = True
                self._signal(signal.SIGINT)
            if not self._output.poll(LOOK_INTERVAL_MS):
                if self._is_alive():
                    continue
                yield error_event("KernelDied", "the kernel has ended, and the next code gets a new one")
                return
            _, message = self._session.recv(self._output)
            if message is None or message["parent_header"].get("msg_id") != request["header"]["msg_id"]:
                continue
            running = running or message["msg_type"] == "execute_input"
            if message["msg_type"] == "status" and message["content"]["execution_state"] == "idle":
                break
            if event := to_event(message["msg_type"], message["content"]):
                yield event
        while self._shell.poll(0):
            self._shell.recv_multipart()
