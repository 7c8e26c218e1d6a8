"""The components that pages share. Users' text reaches a page only through `markup`, never as Markdown."""
