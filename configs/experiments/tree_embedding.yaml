study: tree_embedding
nodes: 48
n: 5
edges: [0.5, 0.75, 1]
rates: [0.1, 0.3, 1, 2]
steps: 400
