"""One YAML file per model; installed as `biozoo.zoo_configs`."""
