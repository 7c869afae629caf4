"""Data modules, and the settings that suit their data."""
