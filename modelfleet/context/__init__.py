"""Pure: documents, classification rules, sections and redaction."""
