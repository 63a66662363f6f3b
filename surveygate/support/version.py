"""The package version."""

VERSION = "0.5.0"
