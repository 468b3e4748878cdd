"""Read files and data frames into validated tables of events, catalog entries and links."""
