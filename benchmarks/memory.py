"""Peak memory of a FedMVP run under FedAvg at 10 and at 1,000 clients, on the same 2,000 rows.

python benchmarks/memory.py

The trained model has its real size. The frozen encoders have the real width but one random layer, and
their features are cached beforehand, so that the peak is the rounds' own.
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
SETTINGS = """
cache_dir: cache
data: {name: demo, classes: 5, rows_per_class: 500}
encoders: {image: vit, text: bert}
federation: {rounds: 2}
optim: {batch_size: 2}  # all that one of 1,000 clients holds, so both runs take the same steps
"""


def peak_megabytes(folder: Path, *words: str) -> float:
    # This process imports nothing large, since a child's peak starts from its parent's size.
    command = [sys.executable, "-m", "fedmm", "train", "memory.yaml", *words]
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("The run failed.")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run([sys.executable, "-c", MAKE_ENCODERS], cwd=folder, check=True)
        (folder / "memory.yaml").write_text(SETTINGS)
        peak_megabytes(folder, "output=warm", "federation.rounds=1", "optim.batch_size=64")
        few, many = (peak_megabytes(folder, f"output={n}", f"federation.clients={n}") for n in (10, 1000))
    print(f"Peak memory: {few:,.0f} MiB at 10 clients, {many:,.0f} MiB at 1,000: ratio {many / few:.2f}")
