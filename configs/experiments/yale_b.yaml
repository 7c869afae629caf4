# The tables of docs/gallery/yale-b.md. Needs Extended Yale B in $MANIFOLDNET_DATA/yaleb, and a GPU.
study: yale_b
path: $MANIFOLDNET_DATA/yaleb
ranks: [3, 5, 9]
recipe:
  shrink: 1
  people: 12000
  views: 32
  width: 64
  steps: 2200
  members: 2
