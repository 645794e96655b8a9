"""A Markdown table of methods under one config: accuracy, size, communication and time.

python benchmarks/methods_table.py OUTPUT METHOD,METHOD,... CONFIG [key=value ...]

Finished runs under OUTPUT are reused.
"""

import sys
from pathlib import Path

from fedmm import experiment
from fedmm.config_files import load_config
from fedmm.reporting.wording import percent

if __name__ == "__main__":
    output, methods, config, *overrides = sys.argv[1:]
    lines = ["| Method | Accuracy | Trained values | Communicated | Seconds |", "| --- " * 5 + "|"]
    for method in methods.split(","):
        words = [config, f"method={method}", *overrides, f"output={Path(output, method)}"]
        results = experiment.train(load_config(words))
        counts = [f"{results[key]:,.0f}" for key in ("trained_values", "communicated_values", "seconds")]
        lines.append(f"| `{method}` | {' | '.join([percent(results['metrics']['accuracy']), *counts])} |")
    print("\n".join(lines))
