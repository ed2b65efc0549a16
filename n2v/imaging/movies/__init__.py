"""The other frames of a movie, as a network sees them: which, summed how, and aligned to what."""
