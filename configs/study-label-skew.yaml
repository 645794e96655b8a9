# The empirical study on CIFAR-100; set method to lpt, vpt or vlpt
data: {name: cifar100}
encoders: {clip: timm/vit_base_patch16_clip_224.openai, views: live, augmentation: resized_crop}
partition: {name: dirichlet, alpha: 0.1}
federation: {clients: 10, rounds: 50, local_epochs: 1, directions: true}
method: {name: lpt}
optim: {optimizer: sgd, lr: 0.001, momentum: 0.9, weight_decay: 1.0e-5, batch_size: 32, schedule: constant}
