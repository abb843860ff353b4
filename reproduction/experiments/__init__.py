"""The record's runs that no notebook makes. Each module's `run(images)` yields named tables."""
