"""The prior of the function f: its mean and its kernel, bound to the data's columns."""
