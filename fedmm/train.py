"""The launch script: accelerate launch fedmm/train.py [CONFIG] [key=value ...]"""

import sys
from pathlib import Path

if __name__ == "__main__":
    # Python puts this folder first on the path, where `utils` or `data` would hide a plug-in's own.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]

    from fedmm.cli import app

    app(["train", *sys.argv[1:]], prog_name="fedmm")
