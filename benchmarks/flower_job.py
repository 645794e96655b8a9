"""The small job in Flower's simulation engine. Nothing here comes from fedmm.

python benchmarks/flower_job.py JOB.safetensors    # prints the rounds' seconds, and saves the last weights
"""

import json
import os
import sys
import time
from itertools import pairwise

os.environ |= {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}

import safetensors
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy, linear

JOB = sys.argv[1]
with safetensors.safe_open(JOB, "pt") as file:
    SETTINGS = json.loads(file.metadata()["settings"])
client, server = ClientApp(), ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    with safetensors.safe_open(JOB, "pt") as file:
        features, labels = (file.get_slice(name)[context.node_config["partition-id"]] for name in ("x", "y"))
    weights = message.content["arrays"].to_torch_state_dict()
    model = torch.nn.Linear(*reversed(weights["weight"].shape))
    model.load_state_dict(weights)
    optimizer = torch.optim.SGD(model.parameters(), SETTINGS["lr"], momentum=SETTINGS["momentum"])
    for _ in range(SETTINGS["epochs"]):
        optimizer.zero_grad()
        cross_entropy(model(features), labels).backward()
        optimizer.step()
    reply = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": len(labels)}),
    }
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def main(grid: Grid, _: Context) -> None:
    job, clock = load_file(JOB), []

    def score(_: int, arrays: ArrayRecord) -> MetricRecord:
        hits = linear(job["test_x"], **arrays.to_torch_state_dict()).argmax(1) == job["test_y"]
        clock.append(time.perf_counter())
        return MetricRecord({"accuracy": hits.float().mean().item()})

    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=len(job["y"]), min_available_nodes=len(job["y"]))
    start = ArrayRecord({name: job[name] for name in ("weight", "bias")})
    result = strategy.start(grid, start, SETTINGS["rounds"], evaluate_fn=score)
    save_file(result.arrays.to_torch_state_dict(), f"{JOB}.result")
    print(json.dumps([after - before for before, after in pairwise(clock)]))


if __name__ == "__main__":
    backend = {  # a worker on every core
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"_node_ip_address": "127.0.0.1"},
    }
    run_simulation(server, client, len(load_file(JOB)["y"]), backend_config=backend)
