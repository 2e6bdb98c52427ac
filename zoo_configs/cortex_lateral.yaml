description: "A wider cortex_net whose complex cells have learned lateral connections"
base: cortex_net
architecture:
  margin: 6
  normalise_first: true
  field: learned
  field_distance: 3
  field_modulation: 0.9
  field_burst_rate: 0.001
  burst_rate: 0.02
  width: 1.5
recipe: {epochs: 5, min_steps: 600, weight_decay: 0.15}
search:
  field_burst_rate: {min: 0.0, max: 0.003}
