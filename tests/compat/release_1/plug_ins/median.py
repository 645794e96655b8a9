import torch

import fedmm


class Median(fedmm.Aggregator):
    def aggregate(self, state, updates, server):
        models = server.processes.gather([{k: v.cpu() for k, v in each.tensors.items()} for each in updates])
        return {
            name: torch.stack([model[name] for model in models]).median(0).values.to(old) if models else old
            for name, old in state.shared.items()
        }
