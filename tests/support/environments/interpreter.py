"""For a worker: it runs the lines that it is sent, and answers with their `result`."""

import sys


class Interpreter:
    def run(self, source, payload=None):
        exec(source, names := vars(sys.modules["__main__"]))
        return names.get("result")
