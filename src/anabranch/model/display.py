"""How results show in a notebook."""

import html
from importlib import import_module


class NotebookDisplay:
    def _repr_html_(self) -> str:
        # `model` may not import `report`, so this goes through the public `to_html`.
        page = html.escape(import_module("anabranch").to_html(self))
        style = "width: 100%; height: 40em; border: 0; resize: vertical"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'
