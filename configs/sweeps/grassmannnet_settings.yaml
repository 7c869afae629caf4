# Chooses the settings of configs/train, on validation people only. Seed 1 renders other people
# than the table's.
settings:
  data.rank: 5
compare: [method]
grid:
  faces:
    Rendered:
      config: grassmannnet
      data.seed: 1
      trainer.max_epochs: 15
      grid:
        model.optimizer.lr: [0.0007, 0.002]
        model.optimizer.weight_decay: [0.3, 1.5]
    Yale B:
      config: subject_folders
      data.path: $MANIFOLDNET_DATA/yaleb
      grid:
        model.optimizer.lr: [0.0003, 0.001]
        model.optimizer.weight_decay: [0.3, 5.0]
        model.backbone.dropout: [0.0, 0.5]
  method:
    TS at the Fréchet pole: {model.pole: frechet}
    Frobenius with fixed signs: {model.head: ProjectionHead, model.loss: FrobeniusLoss, model.pole: pca}
    Direct head with the chordal loss: {model.head: ProjectionHead, model.loss: ChordalLoss}
    Direct head with the geodesic loss: {model.head: ProjectionHead, model.loss: GeodesicLoss}
