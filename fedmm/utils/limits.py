"""Past these sizes, input is refused at once: it is a mistake, and would exhaust the memory or the night."""

PIXELS = 250_000_000  # the largest phone cameras give 200 million
ELONGATION = 200  # scaling the short side to a model's size multiplies the long side too
TEXT_CHARACTERS = 100_000
CLASSES = 50_000
CLIENTS = 1_000_000
CONFIG_BYTES = 1_000_000
CONFIG_VALUES = 200_000
CONFIG_DEPTH = 20
ROUNDS = 1_000_000
REPEATS = 10_000  # of one piece of work: epochs, views, denoising steps, retries
LISTED = 8  # models for one input, or folders of a pool
POOL = 1_000_000  # pictures
WIDTH = 65_536  # of any part of a model
ENCODED_COLUMNS = 16  # of images, and of texts
FIELDS = 100
CATEGORIES = 200  # of a field
PICTURES_A_CELL = 64
