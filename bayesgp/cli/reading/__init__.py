"""Reads tables from files as people save them, and refuses what is ambiguous."""
