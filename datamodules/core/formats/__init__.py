"""How raw data is written: text, delimited text, JSON, Parquet, Arrow and spreadsheets."""
