"""What users hold: `record`, `open`, and thin handles on what the rows below keep."""
