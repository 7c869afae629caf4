# The tables of docs/scoreboard.md. The anemometer needs $MANIFOLDNET_DATA/anemometer/matrices.npz.
study: scoreboard
problems: [anemometer, membrane, wells, elliptic, thermal_block, long_string, lobpcg, uneven_noise]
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
