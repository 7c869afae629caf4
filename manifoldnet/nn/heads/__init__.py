"""Last layers whose output is a point. `base.Head` is their contract."""
