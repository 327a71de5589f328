"""Checking a run, correcting it, and teaching its model from the corrections."""
