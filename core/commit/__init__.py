"""Decides what a run changes in a dataset, and makes that change in one step."""
