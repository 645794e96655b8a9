"""Real launches, in other processes."""

import pytest
import torch
from lab import ON_CPU, StoredRun, fills_of, two_processes
from toys import scribe_log

from fedmm import experiment
from fedmm.commands.complete import complete
from fedmm.config.files import load_config


@pytest.mark.soak
@pytest.mark.skipif(torch.cuda.is_available(), reason="the launch is on the CPU, and this process is not")
def test_two_processes_give_what_one_does(lab, no_pages):
    gaps = ["missing={ratio: 0.4, test_ratio: 0.1}", "data={rows_per_class: 55, test_fraction: 0.8}"]
    experiments = {
        # 132 test rows make three batches, the last short: the case in which a sharded loader repeats rows.
        "filled": [*gaps, "completion.image=retrieval", *lab.blip(), "partition={name: dirichlet, alpha: 1}"],
        "cka": ["aggregator={name: cka, probe_size: 8}", "method.joint_input=pixels", "encoders.views=live"],
        "private": [
            "method={name: toys:Linear, private_bias: true}",
            "aggregator=fedadam",
            "federation.rounds=4",
        ],
        "local": ["method=toys:Linear", "aggregator=local"],
        "centralised": ["method=toys:Linear", "aggregator=centralised", "scenario=personalised"],
        "idle_process": ["federation.participation=0.1"],
    }
    diffused = ["missing={ratio: 0.25, image_share: 1}", *lab.diffusion(), "completion.image.batch_size=1"]
    scribed = ["missing={ratio: 1, image_share: 0}", *lab.scribe()]

    def jobs(count):
        cache = f"cache_dir={lab.folder / f'cache{count}'}"
        trainings = [
            ["train", *lab.words(*words, cache, output=f"{name}{count}")]
            for name, words in experiments.items()
        ]
        return [*trainings, ["complete", *lab.words(*diffused, cache, output=f"diffused{count}")]]

    shared = ["complete", *lab.words(*scribed, "completion.text.wait_for_company=true", output="scribed")]
    launch = lab.drive([*jobs(2), shared], two_processes(), **ON_CPU)
    assert launch.returncode == 0, launch.stderr
    for command, *words in jobs(1):
        {"train": experiment.train, "complete": complete}[command](load_config(words))

    for name in experiments:
        one, two = StoredRun(lab.folder / f"{name}1"), StoredRun(lab.folder / f"{name}2")
        assert (one.results["machine"]["processes"], two.results["machine"]["processes"]) == (1, 2)
        torch.testing.assert_close(two.weights, one.weights, rtol=1e-4, atol=1e-7)
        assert (two.column("clients"), two.completion) == (one.column("clients"), one.completion)
        for key in ("metrics", "missing", "communicated_values", "fingerprints", "features"):
            assert two.results[key] == one.results[key]
        assert two.results["metrics"]["rows"] == two.results["rows"]["test"]

    one, two = (lab.complete(*diffused, f"cache_dir={lab.folder / cache}") for cache in ("cache1", "cache2"))
    assert two.summary()["reused"]["image"] == 6
    assert fills_of(two) == fills_of(one)
    log = scribe_log(lab.folder / "scribe.log")
    assert (len(log), len({process for process, _, _ in log})) == (24, 2)
