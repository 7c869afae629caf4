# The tables of docs/gallery/scoreboard.md. The problems on real data read it from $MANIFOLDNET_DATA.
study: scoreboard
problems: [anemometer, membrane, wells, elliptic, thermal_block, long_string, lobpcg, uneven_noise,
  antennas, gravity, series, eeg, digits, many_classes, head_pose, coil, coil_shifted]
seeds: [0, 1, 2]
sizes:
  anemometer: {train: 18, test: 20}
  membrane: {train: 60, test: 60, nodes: 70}
  wells: {train: 1000, test: 200, nodes: 128}
  elliptic: {train: 2000, test: 200, nodes: 32}
  thermal_block: {train: 50, test: 40, nodes: 40}
  long_string: {train: 50, test: 10, nodes: 100000}
  lobpcg: {train: 60, test: 20, nodes: 40}
  uneven_noise: {train: 2000, test: 5000}
  antennas: {train: 10000, test: 1000}
  gravity: {held: 4}
  series: {train: 2000, test: 500, channels: 16, steps: 200}
  eeg: {held: 3}
  digits: {train: 1200}
  many_classes: {classes: 1000, train: 20000, test: 5000}
  head_pose: {held: 3}
  coil: {train: 576, side: 64, shift: 0}
  coil_shifted: {train: 576, side: 64, shift: 4}
