"""Approvals, manifests, permits and dispatch: the only way to a cloud endpoint."""
