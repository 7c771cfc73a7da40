"""Ops on images and their boxes."""
