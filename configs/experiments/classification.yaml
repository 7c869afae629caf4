# The tables of docs/gallery/classification.md. Needs mnist/ and cifar10/ in $MANIFOLDNET_DATA, and a GPU.
study: classification
rates: [0.001, 0.004, 0.016]
seeds: 3
tasks:
  MNIST:
    reader: MNIST
    data: {path: $MANIFOLDNET_DATA/mnist, shift: 2}
    network: {channels: [32, 64, 128], features: 256}
    epochs: 7
    weight_decay: 0.1
  CIFAR-10 subset:
    reader: ImageArrays
    data: {path: $MANIFOLDNET_DATA/cifar10, shift: 3, mirror: true}
    network: {channels: [64, 128, 256, 256], features: 256}
    epochs: 20
    weight_decay: 0.1
