"""The launch script: accelerate launch fedmm/train.py [CONFIG] [key=value ...]"""

import sys

from fedmm.cli import app

if __name__ == "__main__":
    app(["train", *sys.argv[1:]], prog_name="fedmm")
