"""Answers from a trace: moments, joint draws and leave-one-out scores."""
