"""Rows of a CSV, TSV or XLSX file, as people save them. Cases, labels and logs are all read here."""

from towtank.core.tables.cells import header_key
from towtank.core.tables.reader import TABLE_SUFFIXES, Row, read_table

__all__ = ["TABLE_SUFFIXES", "Row", "header_key", "read_table"]
