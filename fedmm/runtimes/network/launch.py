"""NVFlare's server or client, in a process group that ends when the command that started it does.

python -m fedmm.runtimes.network.launch server|client ARGUMENTS ...

NVFlare has no public way to run in the foreground, which is why its version is pinned.
"""

import os
import runpy
import shutil
import signal
import sys
import threading

from fedmm.runtimes.network.scratch import kill_descendants

# Its authorisation policy refuses these too, but a server that was tampered with could skip that check.
UNANSWERED = (
    "ShellCommand",
    "SysInfo",
    "ReportEnv",
    "ReportResources",
    "ConfigureJobLog",
    "ConfigureSiteLog",
)


def _end_with_parent() -> None:
    os.read(0, 1)  # the pipe closes even if the parent is killed
    kill_descendants(os.getpid())
    shutil.rmtree(os.environ["FEDMM_SCRATCH"], ignore_errors=True)  # it holds a private key
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    role = sys.argv.pop(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if role == "client":
        from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

        answered = ClientRequestProcessors.request_processors
        answered[:] = [each for each in answered if not type(each).__name__.startswith(UNANSWERED)]
    runpy.run_module(f"nvflare.private.fed.app.{role}.{role}_train", run_name="__main__")
