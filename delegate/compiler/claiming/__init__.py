"""Decides which nodes the delegate claims, and gives the reason for each that it refuses."""
