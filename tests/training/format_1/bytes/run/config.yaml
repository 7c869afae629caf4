data:
  class_path: manifoldnet.training.Files
  init_args:
    path: data.npz
    manifold: sphere
    x: null
    y: null
    group: null
    rank: null
    quaternion: null
    shape: null
    size: null
    sample_axis: null
    skip_bad: false
    standardize: true
    fold: 0
    folds: 8
    validation: 0.075
    calibration: 0.125
    seed: 0
    memory: 2.0
    batch_size: 8
seed_everything: 0
model:
  pole: frechet
  backbone:
    class_path: manifoldnet.nn.MLP
    init_args:
      widths:
      - 4
  head:
    class_path: manifoldnet.nn.TangentHead
    init_args:
      gain: 0.1
  loss:
    class_path: manifoldnet.nn.GeodesicLoss
    init_args:
      squared: false
  optimizer:
    class_path: torch.optim.AdamW
    init_args:
      lr: 0.003
      betas:
      - 0.9
      - 0.999
      eps: 1.0e-08
      weight_decay: 0.1
      amsgrad: false
      maximize: false
      foreach: null
      capturable: false
      differentiable: false
      fused: true
  scheduler: null
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 4
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_progress_bar: false
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  enable_autolog_hparams: true
  model_registry: null
