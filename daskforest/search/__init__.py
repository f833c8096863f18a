"""Which options and inputs are tried, and which are kept. No cluster is needed here."""
