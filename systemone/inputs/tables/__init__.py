"""Tables as people save them: CSV, TSV, xlsx, JSON Lines and Parquet, read and written in rows."""
