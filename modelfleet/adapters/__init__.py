"""Wire formats: encode a request, decode replies, classify errors."""
