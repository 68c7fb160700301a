"""Rows from the files that people have: tables, workbooks, JSON and folders of documents."""
