"""The models that suit a data set, where the user names none: a file for each kind of input."""
