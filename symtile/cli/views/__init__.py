"""Results as the commands show them: as text for people, and as data for `--json`."""
