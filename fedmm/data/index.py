"""The registry's datasets and partitions."""

DATASETS = {
    "cub200": (".data.cub200:Cub200", "CUB-200-2011 birds, ten captions an image"),
    "flowers102": (".data.flowers102:Flowers102", "Oxford Flowers-102, ten captions an image"),
    "caltech101": (".data.benchmarks:Described", "Caltech-101 objects"),
    "dtd": (".data.benchmarks:Described", "Describable Textures"),
    "fgvc_aircraft": (".data.benchmarks:Described", "FGVC-Aircraft variants"),
    "food101": (".data.benchmarks:Described", "Food-101 dishes"),
    "stanford_cars": (".data.benchmarks:Described", "Stanford Cars"),
    "oxford_pets": (".data.benchmarks:Described", "Oxford-IIIT Pets"),
    "ucf101": (".data.benchmarks:Described", "UCF-101 actions, each video's middle frame"),
    "tiny_imagenet": (".data.benchmarks:Described", "Tiny-ImageNet, 200 classes"),
    "imagenet": (".data.benchmarks:Described", "ImageNet, 1,000 classes"),
    "imagenet_a": (".data.benchmarks:ShiftedImageNet", "train on ImageNet, test on ImageNet-A"),
    "imagenet_r": (".data.benchmarks:ShiftedImageNet", "train on ImageNet, test on ImageNet-R"),
    "imagenet_sketch": (".data.benchmarks:ShiftedImageNet", "train on ImageNet, test on ImageNet-Sketch"),
    "cifar100": (".data.benchmarks:Cifar100", "CIFAR-100"),
    "domainnet": (".data.benchmarks:MultiDomain", "DomainNet, six domains"),
    "office_home": (".data.benchmarks:MultiDomain", "Office-Home, four domains"),
    "office31": (".data.benchmarks:MultiDomain", "Office-31, three domains"),
    "folder": (".data.class_folders:Folder", "your pictures, in a folder a class"),
    "domains": (".data.class_folders:Domains", "your pictures, in <domain>/<class>/ folders"),
    "hub": (".data.hub:Hub", "any Hugging Face dataset, by id or folder"),
    "demo": (".data.demo:Demo", "synthetic shapes, drawn and described by code"),
}
PARTITIONS = {
    "iid": (".data.partitions:Iid", "equal random shares"),
    "dirichlet": (".data.partitions:Dirichlet", "label skew, stronger as alpha falls"),
    "shards": (".data.partitions:Shards", "rows sorted by label, cut into shards and dealt out"),
    "domain": (".data.partitions:Domain", "one domain a client; with alpha, label skew within it"),
}
