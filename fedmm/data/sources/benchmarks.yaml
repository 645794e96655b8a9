# The benchmark datasets. `Benchmark` and `Layout` in layouts.py explain the keys.
# In a path, `a|b` is the first of the two that exists. The first split is the default.
# To add a benchmark, describe it here and name it in fedmm/registry.py.

cub200:
  title: CUB-200
  home: https://data.caltech.edu/records/65de6-vp158
  folders: [cub200]
  templates: {coop: "a photo of a {}, a type of bird."}
  pictures: CUB_200_2011/images/
  splits:
    official: &cub
      needs:
        CUB_200_2011/images.txt:
        CUB_200_2011/classes.txt:
        CUB_200_2011/image_class_labels.txt:
        CUB_200_2011/train_test_split.txt:
        text_c10/: https://github.com/reedscot/cvpr2016
    fedmvp: {<<: *cub, test_rows: [1178, 11788]}
    random: *cub

flowers102:
  title: Flowers-102
  home: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/
  folders: [oxford_flowers, flowers-102, flowers102]
  torchvision: Flowers102
  templates: {coop: "a photo of a {}, a type of flower.", flip: "a type of flower, a photo of a {}."}
  pictures: jpg/
  splits:
    official:
      needs:
        imagelabels.mat:
        setid.mat:
        cat_to_name.json: &coop https://github.com/KaiyangZhou/CoOp/blob/main/DATASETS.md
    coop: {coop: split_zhou_OxfordFlowers.json, needs: {cat_to_name.json: *coop}}
    fedmvp: {needs: &flowers {imagelabels.mat: null, cat_to_name.json: *coop}, test_rows: [819, 8189]}
    random: {needs: *flowers}

caltech101:
  title: Caltech-101
  home: https://data.caltech.edu/records/mzrjq-6wc02
  folders: [caltech-101, caltech101]
  torchvision: Caltech101
  pictures: 101_ObjectCategories
  splits:
    coop: {coop: split_zhou_Caltech101.json}
    random:  # with CoOp's classes
      class_folders: {train: .}
      skip: [BACKGROUND_Google, Faces_easy]
      rename: {Faces: face, Leopards: leopard, Motorbikes: motorbike, airplanes: airplane}

dtd:
  title: DTD
  home: https://www.robots.ox.ac.uk/~vgg/data/dtd/
  folders: [dtd, dtd/dtd]
  torchvision: DTD
  templates: {coop: "{} texture.", flip: "a texture of {}.", kgcoop: "a photo of a {}, a type of texture."}
  pictures: images
  splits:
    coop: {coop: split_zhou_DescribableTextures.json}
    official: &dtd
      lists: {train: labels/train1.txt, validation: labels/val1.txt, test: labels/test1.txt}
      line: (?P<file>(?P<name>[^/]+)/.+)
    random: *dtd

fgvc_aircraft:
  title: FGVC-Aircraft
  home: https://www.robots.ox.ac.uk/~vgg/data/fgvc-aircraft/
  folders: [fgvc_aircraft, fgvc-aircraft-2013b/data, data]
  torchvision: FGVCAircraft
  templates: {coop: "a photo of a {}, a type of aircraft.", flip: "a type of aircraft, a photo of a {}."}
  pictures: images
  splits:
    official: &aircraft
      lists:
        train: images_variant_train.txt
        validation: images_variant_val.txt
        test: images_variant_test.txt
      line: (?P<file>\d+)\s+(?P<name>.+)
      file: "{}.jpg"
    coop: *aircraft
    random: *aircraft

food101:
  title: Food-101
  home: https://data.vision.ee.ethz.ch/cvl/datasets_extra/food-101/
  folders: [food-101]
  torchvision: Food101
  templates: {coop: "a photo of {}, a type of food.", flip: "a type of food, a photo of {}."}
  pictures: images
  splits:
    coop: {coop: split_zhou_Food101.json}
    official: &food
      lists: {train: meta/train.txt, test: meta/test.txt}
      line: (?P<file>(?P<name>[^/]+)/.+)
      file: "{}.jpg"
    random: *food

stanford_cars:
  title: Stanford Cars
  home: *coop
  folders: [stanford_cars]
  markers: [cars_train, cars_test]
  splits:
    coop: &cars {coop: split_zhou_StanfordCars.json}
    official: {<<: *cars, coop_val: train}
    random: *cars

oxford_pets:
  title: Oxford Pets
  home: https://www.robots.ox.ac.uk/~vgg/data/pets/
  folders: [oxford_pets, oxford-iiit-pet]
  torchvision: OxfordIIITPet
  templates: {coop: "a photo of a {}, a type of pet.", flip: "a type of pet, a photo of a {}."}
  pictures: images
  splits:
    coop: {coop: split_zhou_OxfordPets.json}
    official: &pets
      lists: {train: annotations/trainval.txt, test: annotations/test.txt}
      line: (?P<file>(?P<name>\S+)_\d+)\s+(?P<label>\d+)\s+\d+\s+\d+
      file: "{}.jpg"
    random: *pets

ucf101:
  title: UCF-101
  home: *coop
  folders: [ucf101]
  templates: {coop: "a photo of a person doing {}."}
  pictures: UCF-101-midframes
  splits:
    coop: &ucf {coop: split_zhou_UCF101.json}
    official: {<<: *ucf, coop_val: train}
    random: *ucf

tiny_imagenet:
  title: Tiny-ImageNet
  home: http://cs231n.stanford.edu/tiny-imagenet-200.zip
  folders: [tiny-imagenet-200]
  names: {file: words.txt, line: '(?P<key>n\d+)\s+(?P<name>[^,]+).*'}
  splits:
    official: &tiny
      class_folders: {train: train}
      lists: {test: val/val_annotations.txt}
      line: (?P<file>\S+)\s+(?P<name>n\d+).*
      file: val/images/{}
    random: *tiny

imagenet:
  title: ImageNet
  home: https://image-net.org
  folders: [imagenet]
  names: {file: classnames.txt, line: '(?P<key>n\d+)\s+(?P<name>.+)', home: *coop}
  pictures: images|.
  splits:
    official: &imagenet {class_folders: {train: train, test: val}}
    random: *imagenet

imagenet_a: &shifted
  title: ImageNet-A
  home: https://github.com/hendrycks/natural-adv-examples
  folders: [imagenet-adversarial/imagenet-a, imagenet-a]
  markers: ["n????????"]
  splits:
    official: {class_folders: {test: .}}

imagenet_r:
  <<: *shifted
  title: ImageNet-R
  home: https://github.com/hendrycks/imagenet-r
  folders: [imagenet-rendition/imagenet-r, imagenet-r]

imagenet_sketch:
  <<: *shifted
  title: ImageNet-Sketch
  home: https://github.com/HaohanWang/ImageNet-Sketch
  folders: [imagenet-sketch/images, imagenet-sketch/sketch, imagenet-sketch, images, sketch]

cifar100:
  title: CIFAR-100
  home: https://www.cs.toronto.edu/~kriz/cifar.html
  folders: [cifar-100-python, cifar100/cifar-100-python]
  torchvision: CIFAR100
  markers: [train, test, meta]
  splits: {official: {}, random: {}}

domainnet:
  title: DomainNet
  home: http://ai.bu.edu/M3SDA/
  folders: [domainnet, DomainNet]
  domains: {clipart: clipart, infograph: infograph, painting: painting, quickdraw: quickdraw, real: real, sketch: sketch}
  keeps_short_classes: true  # painting has no training picture of a t-shirt
  splits:
    official: &domainnet
      lists:
        train: "{domain}_train.txt|splits/{domain}_train.txt"
        test: "{domain}_test.txt|splits/{domain}_test.txt"
      line: '[^/]+/(?P<file>(?P<name>[^/]+)/.+)\s+(?P<label>\d+)'
    random: *domainnet

office_home:
  title: Office-Home
  home: http://hemanthdv.org/OfficeHome-Dataset/
  folders: [office_home, OfficeHomeDataset_10072016]
  domains:
    art: Art|art
    clipart: Clipart|clipart
    product: Product|product
    real_world: Real World|Real_World|RealWorld|real_world
  splits: &office
    mod10: {class_folders: {train: .}}
    random: {class_folders: {train: .}}

office31:
  title: Office-31
  home: https://people.eecs.berkeley.edu/~jhoffman/domainadapt/
  folders: [office31]
  domains: {amazon: amazon, dslr: dslr, webcam: webcam}
  splits: *office
