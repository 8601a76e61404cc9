"""The statistics. They see one tidy table, import no torch and know no model."""
