"""What the speed table measures, as settings. Models are named by their folders in its working directory."""

SPLIT = "data={split: random, test_fraction: 0.3}"
RN50 = ["flip", SPLIT, "encoders={clip: rn50, views: 1}"]
VIT = ["flip", SPLIT, "encoders={clip: vit-b16, views: 1}", "per_method=null"]
FEDMVP = [
    "fedmvp-cub200-published",
    SPLIT,
    "data={classes: 10, shots: 8}",
    "missing.ratio=0",
    "completion={image: placeholder, text: placeholder}",
    "encoders={image: vit, text: bert, views: 1}",
    "federation={clients: 5, participation: 1, local_epochs: 1}",
    "aggregator=fedavg",
    "optim.batch_size=16",
]
ROUNDS = {
    "promptfl": [*RN50, "method=promptfl"],
    "live": [*RN50, "method=promptfl", "encoders.views=live"],
    "fedmvp": FEDMVP,
    **{name: [*RN50, f"method={name}"] for name in ("kgcoop", "prograd", "proda", "plot", "fedotp")},
}
STEPS = {
    "cocoop": [*RN50, "method=cocoop"],
    "vpt": [*VIT, "method=vpt"],
    "promptsrc": [*VIT, "method=promptsrc"],
}
FILLS = {"fill-rn50": RN50, "fill-vit": VIT}
COMPARED = ROUNDS | STEPS | FILLS
TURNS = {"promptfl": 3, "fedmvp": 3}  # timed; on a CPU the others have one, to keep the table short
SMALL = [
    "data=small_job:Noise",
    "method=small_job:Probe",
    "encoders={image: small-vit, grid: 1}",
    "federation={clients: 100, local_epochs: 2}",
    "optim={optimizer: sgd, lr: 0.001, momentum: 0.9, batch_size: 20}",
]
SCORING = [
    "data={name: small_job:Noise, train: 1010, test: 50000, pictures: 51010, kinds: 101}",
    "method=small_job:Idle",
    "encoders.image=small-vit",
]


def on(dataset: str, words: list[str]) -> list[str]:
    """Naming a dataset drops the last one's options, so it goes straight after the preset."""
    return [words[0], f"data.name={dataset}", *words[1:]]
