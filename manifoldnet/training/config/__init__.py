"""From YAML files and options to the settings of a run."""
