"""Peak memory under FedAvg with few clients and with many, on the same rows.

python benchmarks/memory.py [fedmvp|fedvit]

fedmvp, at 10 and 1,000 clients: the trained model has its real size. The frozen encoders have the real width
but one random layer, and their features are cached beforehand, so that the peak is the rounds' own.
fedvit, at 4 and 40 clients: the whole pretrained ViT-B/16 is trained and averaged.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

MAKE_ENCODERS = """
import transformers as hf
hf.ViTModel(hf.ViTConfig(num_hidden_layers=1, image_size=64)).save_pretrained("vit")
hf.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained("vit")
hf.BertModel(hf.BertConfig(num_hidden_layers=1)).save_pretrained("bert")
hf.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased").save_pretrained("bert")
"""
# A batch is all that a client holds when there are many, so both runs take the same steps.
FEDMVP = """
extends: fedmvp-paper
cache_dir: cache
data: {name: demo, classes: 5, rows_per_class: 500}
encoders: {image: vit, text: bert}
federation: {rounds: 2}
optim: {batch_size: 2}
"""
FEDVIT = """
data: {name: demo, classes: 2, rows_per_class: 21, test_fraction: 0.05}
method: fedvit
federation: {rounds: 1}
optim: {batch_size: 1}
"""
TRAIN = ("train", "memory.yaml")
WORKLOADS = {"fedmvp": (FEDMVP, (10, 1000)), "fedvit": (FEDVIT, (4, 40))}


def peak_megabytes(folder: Path, *words: str) -> float:
    # This process imports nothing large, since a child's peak starts from its parent's size.
    command = [sys.executable, "-m", "fedmm", *words]
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("The run failed.")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    method = sys.argv[1] if sys.argv[1:] else "fedmvp"
    settings, counts = WORKLOADS[method]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "memory.yaml").write_text(settings)
        if method == "fedmvp":
            subprocess.run([sys.executable, "-c", MAKE_ENCODERS], cwd=folder, check=True)
            peak_megabytes(folder, *TRAIN, "output=warm", "federation.rounds=1", "optim.batch_size=64")
        peaks = {n: peak_megabytes(folder, *TRAIN, f"output={n}", f"federation.clients={n}") for n in counts}
    for clients, peak in peaks.items():
        print(f"{clients:,} clients: {peak:,.0f} MiB, {peak / peaks[counts[0]]:.2f} times the first")
