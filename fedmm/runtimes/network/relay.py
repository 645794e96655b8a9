"""The two classes of NVFlare's job, which move bytes between mailboxes. They import nothing large."""

import time
from typing import Any

from nvflare.apis.controller_spec import Task
from nvflare.apis.executor import Executor
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable

from fedmm.runtimes.network.mailbox import HOLD_SECONDS, TAG_BYTES, own_mailbox

POLL_SECONDS = 0.02


def _message(**fields: bytes) -> Any:
    message = Shareable()
    message.update(fields)
    return message


def _bytes_in(message: Any, key: str) -> bytes:
    return bytes(value) if isinstance(value := message.get(key), bytes | bytearray | memoryview) else b""


class Dispatcher(Controller):
    """It sends a site its request once, and then asks for the reply until that comes."""

    def start_controller(self, fl_ctx: Any) -> None:
        self.held: dict[str, bytes] = {}  # the tag of the request that each site has

    def control_flow(self, abort_signal: Any, fl_ctx: Any) -> None:
        tasks: dict[str, Any] = {}
        boxes = {client.name: own_mailbox(client.name) for client in fl_ctx.get_engine().get_clients()}
        while not abort_signal.triggered:
            for site, box in boxes.items():
                is_free = site not in tasks or tasks[site].completion_status is not None
                if is_free and (tag := box.tag("request")) and box.tag("reply") != tag:
                    tag, content = (tag, b"") if self.held.get(site) == tag else box.get("request")
                    tasks[site] = Task(
                        "relay", _message(tag=tag, content=content), result_received_cb=self._receive
                    )
                    self.send(tasks[site], fl_ctx, [site])
            time.sleep(POLL_SECONDS)

    def _receive(self, client_task: Any, fl_ctx: Any) -> None:
        site, result = client_task.client.name, client_task.result
        box, self.held[site] = own_mailbox(site), _bytes_in(result, "tag")
        box.put("taken", self.held[site])
        if (content := _bytes_in(result, "content")) and self.held[site] == box.tag("request"):
            box.put("reply", self.held[site], content)

    def process_result_of_unknown_task(self, *_: Any, **__: Any) -> None:
        """It is asked for again."""

    def stop_controller(self, fl_ctx: Any) -> None:
        """The mailboxes hold all that there is."""


class Courier(Executor):
    def execute(self, task_name: str, shareable: Any, fl_ctx: Any, abort_signal: Any) -> Any:
        box, tag, until = own_mailbox(), _bytes_in(shareable, "tag"), time.monotonic() + HOLD_SECONDS
        if (content := _bytes_in(shareable, "content")) and len(tag) == TAG_BYTES:
            box.put("request", tag, content)
        while (
            box.tag("request") == tag != box.tag("reply")
            and time.monotonic() < until
            and not abort_signal.triggered
        ):
            time.sleep(POLL_SECONDS)
        answered, reply = box.get("reply")
        if answered != tag:
            return _message(tag=box.tag("request"))
        box.put("taken", tag)
        return _message(tag=tag, content=reply)
