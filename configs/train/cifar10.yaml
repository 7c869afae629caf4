# Photographs as points of a sphere: add --data.path FOLDER, and --data.download true the first time.
seed_everything: 0
data:
  class_path: manifoldnet.training.CIFAR10
  init_args:
    validation: 0.1
    batch_size: 256
    shift: 3
    mirror: true
model:
  backbone:
    class_path: manifoldnet.nn.ConvNet
    init_args:
      channels: [64, 128, 256, 256]
      features: 256
      standardize: true
  head:
    class_path: manifoldnet.nn.ClassHead
    init_args:
      loss: tangent
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 0.001
      weight_decay: 0.1
      fused: true
trainer:
  max_epochs: 20
