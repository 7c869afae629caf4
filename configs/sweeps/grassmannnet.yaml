# The table of docs/gallery/grassmannnet.md. Needs Extended Yale B in $MANIFOLDNET_DATA/yaleb.
compare: [method]
grid:
  faces:
    Yale B:
      config: subject_folders
      data.path: $MANIFOLDNET_DATA/yaleb
      grid:
        data.rank: [3, 4, 5]
        data.fold: [0, 1, 2, 3, 4]
        method:  # their learning rates are from grassmannnet_settings.yaml
          TS at the Fréchet pole: &frechet {model.pole: frechet}
          TS at the PCA pole: &pca {model.pole: pca}
          Direct head:
            <<: &direct {model.head: ProjectionHead, model.loss: GeodesicLoss}
            model.optimizer.lr: 0.001
          Frobenius with fixed signs:
            <<: &frobenius {model.head: ProjectionHead, model.loss: FrobeniusLoss, model.pole: pca}
            model.optimizer.lr: 0.001
          Frobenius with signs as computed:
            <<: *frobenius
            data.fix_signs: false
            model.optimizer.lr: 0.001
    Rendered:
      config: grassmannnet
      trainer.max_epochs: 20
      grid:
        data.rank: [3, 4, 5]
        method:
          TS at the Fréchet pole: *frechet
          TS at the PCA pole: *pca
          Direct head: *direct
          Frobenius with fixed signs: *frobenius
          Frobenius with signs as computed: {<<: *frobenius, data.fix_signs: false}
