"""The HTML pages that `show` and `report` write. Import this package only to make a page: it loads jinja2."""
