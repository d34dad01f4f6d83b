"""Triage in a browser: a local page that asks, learns and audits."""

USUAL_PORT = 8765
