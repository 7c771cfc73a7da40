"""The live widgets. Data stays in the kernel, and the browser asks for what it shows.

A panel named `x` is three files: `panels/x.py` with its `Panel` and request handlers,
`static/x.js`, which exports `mount` (see `static/panel.js`), and `static/x.css`. Listing it in
`debugger.TABS` makes it a tab, and a subclass of `base.PanelWidget` makes it a widget of its own.
Only `base`, `debugger` and `single` import widget libraries.
"""
