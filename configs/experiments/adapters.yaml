study: adapters
model: distilbert/distilgpt2
blocks: 2
rank: 8
length: 32
batch: 6
steps: 60
held_out: 128
rates: [0.001, 0.003, 0.01, 0.03]
seeds: [0, 1, 2]
