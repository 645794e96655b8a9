"""What speed.py measures, as settings. Models are named by their folders in its working directory."""

FLOWERS = "data={name: flowers102, split: random, test_fraction: 0.3}"
RN50 = ["flip", FLOWERS, "encoders={clip: rn50, views: 1}"]
VIT = ["flip", FLOWERS, "encoders={clip: vit-b16, views: 1}", "per_method=null"]
FEDMVP = [
    "fedmvp-cub200",
    FLOWERS,
    "data={classes: 10, shots: 8}",
    "missing.ratio=0",
    "completion={image: placeholder, text: placeholder}",
    "encoders={image: vit, text: bert, views: 1}",
    "federation={clients: 5, participation: 1, local_epochs: 1}",
    "aggregator=fedavg",
    "optim.batch_size=16",
]
ROUNDS = {
    **{
        name: [*RN50, f"method={name}"]
        for name in ("promptfl", "kgcoop", "prograd", "proda", "plot", "fedotp")
    },
    "fedmvp": FEDMVP,
}
STEPS = {
    "cocoop": [*RN50, "method=cocoop"],
    "vpt": [*VIT, "method=vpt"],
    "promptsrc": [*VIT, "method=promptsrc"],
}
TURNS = {"promptfl": 3, "fedmvp": 3}  # timed; the others have one, to keep a run on two cores within an hour
SMALL = [
    "data=small_job:Noise",
    "method=small_job:Probe",
    "encoders={image: small-vit, grid: 1}",
    "federation={clients: 100, local_epochs: 2}",
    "optim={optimizer: sgd, lr: 0.001, momentum: 0.9, batch_size: 20}",
]
