"""A Markdown table of methods under one config: accuracy, size, communication and time.

python benchmarks/methods_table.py OUTPUT METHOD,METHOD,... CONFIG [key=value ...]

Finished runs under OUTPUT are reused.
"""

import sys
from pathlib import Path

from fedmm import experiment
from fedmm.config.files import load_config
from fedmm.reporting.wording import percent

if __name__ == "__main__":
    output, methods, config, *overrides = sys.argv[1:]
    lines = []
    for method in methods.split(","):
        words = [config, f"method={method}", *overrides, f"output={Path(output, method)}"]
        results = experiment.train(load_config(words))
        scores = (results.get("by_domain") or {}) | {"Accuracy": results["metrics"]}
        counts = [f"{results[key]:,.0f}" for key in ("trained_values", "communicated_values", "seconds")]
        lines.append([f"`{method}`", *(percent(each["accuracy"]) for each in scores.values()), *counts])
    heading = ["Method", *scores, "Trained values", "Communicated", "Seconds"]
    for cells in (heading, ["---"] * len(heading), *lines):
        print(f"| {' | '.join(cells)} |")
