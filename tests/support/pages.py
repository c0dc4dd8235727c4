"""Read an HTML page as a person would, and its tags."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(file.read_text("utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f" {data}"

    def all(self, tag, kind=None):
        return [own for name, own in self.tags if name == tag and kind in (None, own.get("class"))]

    @property
    def charts(self):
        return [own["aria-label"] for own in self.all("svg") if "aria-label" in own]
