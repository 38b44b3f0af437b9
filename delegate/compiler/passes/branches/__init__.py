"""Horizontal fusion, which merges similar operations on parallel branches into one."""
