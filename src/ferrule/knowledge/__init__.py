"""Search over passages of documents, by words and by meaning."""
