"""Reports as marks on the page's models. Each kind of report has one function here, and a line in `table.py`."""
