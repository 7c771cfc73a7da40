"""Text, audio, encoded records and summaries."""
