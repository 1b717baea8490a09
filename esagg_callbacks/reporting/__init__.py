"""The comparison table, the diagnoses and the plots. Works on recordings alone."""
