"""Several sites train one model, and keep their images. docs/privacy.md says what that protects."""
