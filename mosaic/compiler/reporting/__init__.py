"""Explaining a request: its report, its figures for traces, and the record that its reply keeps."""
