"""Training with differential privacy, at one site. docs/privacy.md says what that protects."""
