"""The registry's datasets and partitions."""

DATASETS = {
    "cub200": (".data.cub200:Cub200", "CUB-200-2011 birds, ten captions an image"),
    "flowers102": (".data.flowers102:Flowers102", "Oxford Flowers-102, ten captions an image"),
    "demo": (".data.demo:Demo", "synthetic shapes, drawn and described by code"),
}
PARTITIONS = {
    "iid": (".data.partitions:Iid", "equal random shares"),
    "dirichlet": (".data.partitions:Dirichlet", "label skew, stronger as alpha falls"),
    "shards": (".data.partitions:Shards", "rows sorted by label, cut into shards and dealt out"),
    "domain": (".data.partitions:Domain", "one domain a client; with alpha, label skew within it"),
}
