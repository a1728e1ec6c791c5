"""Sending to peers: C-STORE, STOW-RS, HL7 and webhooks."""
