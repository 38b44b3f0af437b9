"""Reads the files that users bring: models, bundles, images and metadata."""
