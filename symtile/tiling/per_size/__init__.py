"""Decides sizes one by one, for the groups of results that have no closed form."""
