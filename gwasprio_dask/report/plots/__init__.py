"""Figures on Matplotlib axes. Nothing here uses pyplot, so no figure is registered globally."""
