"""What people see of a result: its tables, its plots and the HTML page.

`results` and `tables` are quick to import. The modules that draw load Matplotlib, so callers import them late.
"""
