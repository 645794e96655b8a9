"""From views to pixels without holding up a step: ahead of need beside a GPU, and once if they recur."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from weakref import WeakKeyDictionary

import torch
from PIL import Image
from torch import Tensor

from fedmm.data.images.transforms import View
from fedmm.utils.devices import is_accelerator, memory_budget, send
from fedmm.utils.processes import own_cores

CPU_BUDGET = 2**30
MOST_THREADS = 16


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(own_cores(), MOST_THREADS), "decoder")


class ImagePrefetcher:
    def __init__(self, process: Callable[[Image.Image], Tensor], device: torch.device) -> None:
        self.process, self.device = process, device
        self.recurring: set[View] = set()  # worth keeping, while there is room
        self.kept: dict[View, Tensor] = {}
        self.room = memory_budget(device, CPU_BUDGET)
        # Weak, so that they go with their batch. Until then a live view may be read twice, by two inputs.
        self.ahead: WeakKeyDictionary[View, Future[Tensor]] = WeakKeyDictionary()
        self.live: WeakKeyDictionary[View, Tensor] = WeakKeyDictionary()
        self._is_loaded = False  # `process` loads its settings on first use, which threads must not race for

    def expect(self, views: Iterable[View]) -> None:
        """From now on these are the ones that recur."""
        self.recurring = set(views)
        for view in self.kept.keys() - self.recurring:
            self.room += self.kept.pop(view).nbytes

    def anticipate(self, views: Iterable[View]) -> None:
        """On the CPU this does nothing, since no core is idle during a step."""
        if self._is_loaded and is_accelerator(self.device):
            for view in views:
                if view not in self.kept and view not in self.live and view not in self.ahead:
                    self.ahead[view] = _threads().submit(self._decode, view)

    def __getitem__(self, view: View) -> Tensor:
        """On the device."""
        if (known := self.kept.get(view, self.live.get(view))) is not None:
            return known
        future = self.ahead.pop(view, None)
        pixels = send(future.result() if future else self._decode(view), self.device)
        self._is_loaded = True
        if not view.recurs:
            self.live[view] = pixels
        elif view in self.recurring and pixels.nbytes <= self.room:
            self.kept[view], self.room = pixels, self.room - pixels.nbytes
        return pixels

    def _decode(self, view: View) -> Tensor:
        return self.process(view.render())
