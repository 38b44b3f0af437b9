"""Horizontal fusion: like operations on parallel branches become one."""
