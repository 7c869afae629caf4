# The tables of docs/gallery/heads.md.
study: heads
rates: [0.004, 0.016]
steps: 1500
seeds: 1
problems:
  All of SO(3): &spread
    One pole, tangent loss: {head: TangentHead, loss: TangentLoss}
    One pole, geodesic loss: {head: TangentHead, loss: GeodesicLoss}
    Projection, geodesic loss: {head: ProjectionHead, loss: GeodesicLoss}
    16 poles: {head: MultiPoleHead}
  All of Grassmann(4, 2): *spread
  Modes of random wells:
    r = 3: {head: ContainingHead, arguments: {rank: 3}}
    r = 4: {head: ContainingHead, arguments: {rank: 4}}
    r = 6: {head: ContainingHead, arguments: {rank: 6}}
    r = 9: {head: ContainingHead, arguments: {rank: 9}}
  Noisy directions:
    VonMisesFisherHead: {head: VonMisesFisherHead}
  Noisy rotations:
    MatrixFisherHead: {head: MatrixFisherHead}
  Noisy tensors:
    TangentNormalHead: {head: TangentNormalHead, arguments: {measure: volume}}
