# Needs the EEG sets and ETH-80 under $MANIFOLDNET_DATA, and the extra `bench`. See docs/gallery/point-networks.md.
study: point_networks
ssvep: $MANIFOLDNET_DATA/ssvep/covariances.npz
motor_imagery: $MANIFOLDNET_DATA/motor_imagery/MotorImagery.mat
eth80: $MANIFOLDNET_DATA/eth80/views.npz
seeds: 2
object_splits: 10
# The settings that each method chooses from.
eeg_methods:
  tangent_classifier: {C: [0.003, 0.01, 0.03, 0.1, 1, 10]}
  spdnet: {size: [8, 20], decay: [0.005, 0.1], steps: [40, 80, 120]}
  tsmnet: {size: [8, 20], decay: [0.0003, 0.01], steps: [40, 80, 120]}
  one_map: {size: [20], decay: [0.0003, 0.01], steps: [40, 80, 120]}
  four_maps: {size: [8], decay: [0.01, 0.03], steps: [40, 80, 120]}
  sixteen_maps: {size: [8], decay: [0.01, 0.03, 0.1, 0.3], steps: [40, 80, 120]}
set_methods:
  nearest_subspace: {rank: [3, 5, 10]}
  projection_svm: {rank: [3, 5, 10], C: [1, 100]}
  subspace_network: {rank: [5, 10], size: [64], steps: [10, 20, 40]}
