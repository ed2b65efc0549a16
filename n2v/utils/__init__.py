"""Helpers of the 0.3.x API."""
