"""The processes of a launch, and the little that they say to each other."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object, parse_flag_from_env, reduce

from fedmm.utils.devices import use_built_in_kernels
from fedmm.utils.errors import UserError

T = TypeVar("T")

# One process may download or encode for hours while the rest wait. The launcher, not this, notices a death.
PATIENCE = timedelta(days=7)
SHARERS = "FEDMM_LOCAL_PROCESSES"  # it outlasts the group


class Processes:
    def __init__(self) -> None:
        # An Accelerator would fix the precision for the whole process, against any that the user makes.
        self._state = PartialState(parse_flag_from_env("ACCELERATE_USE_CPU"), timeout=PATIENCE)
        self.count: int = self._state.num_processes
        self.rank: int = self._state.process_index
        self.is_main = self.rank == 0
        device: torch.device = self._state.device
        self.device = torch.device("cpu") if device.type == "cpu" else device  # Accelerate's is "cpu:0"
        if device.type == "cuda" and device.index is None:  # which diffusers would take for the first GPU
            self.device = torch.device("cuda", torch.cuda.current_device())
        if device.type == "cuda":
            use_built_in_kernels()
        launched = int(os.environ.get("WORLD_SIZE", "1"))
        if launched != self.count:
            raise UserError(
                f"{launched} processes were launched but did not form one group, so each would run "
                "the whole experiment. Without GPUs, set ACCELERATE_USE_CPU=true, or launch one process."
            )

    def describe(self) -> dict[str, Any]:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type
        return {"device": name, "processes": self.count, "threads": torch.get_num_threads()}

    def share_of(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.count]

    def gather(self, mine: list[T]) -> list[T]:
        """All processes' items, on every process, given this one's."""
        return list(gather_object(mine))

    def gather_singly(self, mine: list[T]) -> list[T]:
        """`gather`, for items as large as models. Between GPUs, all that one call sends is staged on each."""
        longest = max(self.gather([len(mine)]))
        return [item for number in range(longest) for item in self.gather(mine[number : number + 1])]

    def from_main(self, value: T) -> T:
        return broadcast_object_list([value])[0] if self.count > 1 else value

    def on_main(self, work: Callable[[], T]) -> T:
        """Do `work` once. Every process gets its result, or its UserError."""
        try:
            outcome: Any = work() if self.is_main else None
        except UserError as error:
            outcome = error
        outcome = self.from_main(outcome)
        if isinstance(outcome, UserError):
            raise outcome
        return outcome

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """The sum of every process's `tensor`, on every process."""
        return reduce(tensor.to(self.device), "sum") if self.count > 1 else tensor

    def wait(self) -> None:
        self._state.wait_for_everyone()

    def require_shared(self, folder: Path, *, seen: bool) -> None:
        """Stop unless this process has seen what the others wrote to `folder`."""
        if not seen:
            raise UserError(
                f"Process {self.rank} cannot see what was written to {folder}. Put cache_dir and output "
                "on a disk that all processes share, and delete nothing there during a run."
            )


def own_cores() -> int:
    """This process's share of those that its affinity, its cgroup and SLURM allow."""
    from joblib import cpu_count

    cores = min(cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK") or cpu_count()))
    return max(1, cores // _sharers())


def _sharers() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get(SHARERS) or 1)


def disband() -> None:
    """End a launch that went well. Left standing, the group's threads can abort the interpreter's exit."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def work_alone() -> None:
    """Take this process out of its launch's group before that forms. It keeps its own GPU."""
    if torch.cuda.is_available() and "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    os.environ[SHARERS] = str(_sharers())
    for variable in ("WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"):
        os.environ.pop(variable, None)
