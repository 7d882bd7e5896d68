"""Estimating a person's missing columns from their nearest neighbours."""
